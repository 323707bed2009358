"""Getting a built-in dataset from the first of its sources that gives a complete copy."""

import shutil
from pathlib import Path, PurePosixPath

from readout_kd.datasets.builtin import BUILT_IN, DIGITS, RemoteFile
from readout_kd.datasets.source import Source
from readout_kd.datasets.transfer import address, transfer
from readout_kd.errors import UserError
from readout_kd.util.files import digest, write_json
from readout_kd.util.progress import log
from readout_kd.util.retries import one_line


def download(name: str, receipt: Path) -> None:
    """Leaves the files beside `receipt`, which says where they came from and is written last.

    The caller must have the folder to itself.
    """
    folder = receipt.parent
    write_json(receipt, {"from": _make_digits(folder) if name == DIGITS else _fetch(name, folder)})


def _make_digits(folder: Path) -> list[str]:
    from readout_kd.datasets.digits import write_digits  # Slow to import.

    write_digits(folder / "digits.zip")
    return ["mlxtend", "scikit-learn", "matplotlib"]


def _fetch(name: str, folder: Path) -> list[str]:
    failures = []
    for files in BUILT_IN[name].sources:
        addresses = [address(remote) for remote in files]
        log.info("Trying %s", ", ".join(addresses))
        staging = folder / ".incomplete" / digest([[f.location, f.path] for f in files])
        try:
            _fetch_copy(name, files, staging)
        except Exception as error:  # The clients share no base class for their errors.
            log.warning("That source failed: %s", reason := one_line(error))
            failures.append("\n".join([*(f"  {a}" for a in addresses), f"    failed: {reason}"]))
            continue
        for old in filter(Path.is_file, list(folder.glob("[!.]*"))):
            old.unlink()
        for file in list(staging.iterdir()):
            file.replace(folder / file.name)
        shutil.rmtree(staging.parent)
        return addresses
    raise UserError(
        "\n".join([f"{BUILT_IN[name].title} couldn't be downloaded from any source.", *failures])
        + "\nGet the files of one source with a browser, or use a DomainBed data folder. Then name "
        f"the file or folder in the config:\n  datasets: [{{name: {name}, path: path/to/it}}]"
    )


def _fetch_copy(name: str, files: tuple[RemoteFile, ...], staging: Path) -> None:
    staging.mkdir(parents=True, exist_ok=True)
    for remote in files:
        transfer(remote, staging / PurePosixPath(remote.path).name)
    try:
        log.info("Found %d images.", len(Source(name, staging).listing.samples))
    except UserError:
        shutil.rmtree(staging)
        raise

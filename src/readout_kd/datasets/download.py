"""Getting a built-in dataset from the first of its sources that gives a complete copy."""

import shutil
from pathlib import Path, PurePosixPath

from readout_kd.datasets.builtin import BUILT_IN, DIGITS, RemoteFile
from readout_kd.datasets.source import Source
from readout_kd.datasets.transfer import address, transfer
from readout_kd.errors import UserError
from readout_kd.util.files import write_json
from readout_kd.util.progress import log


def download(name: str, receipt: Path) -> None:
    """Leaves the files beside `receipt`, which says where they came from."""
    folder = receipt.parent
    if name == DIGITS:
        from readout_kd.datasets.digits import write_digits  # Slow to import.

        write_digits(folder / "digits.zip")
        write_json(receipt, {"from": ["mlxtend", "scikit-learn", "matplotlib"]})
        return
    failures = []
    for number, files in enumerate(BUILT_IN[name].sources):
        addresses = [address(remote) for remote in files]
        log.info("Trying %s", ", ".join(addresses))
        staging = folder / ".incomplete" / str(number)
        try:
            _fetch_copy(name, files, staging)
        except Exception as error:  # The three clients share no base class for their errors.
            reason = " ".join(str(error).split())[:400]
            log.warning("That source failed: %s", reason)
            failures.append("\n".join([*(f"  {a}" for a in addresses), f"    failed: {reason}"]))
            continue
        for old in filter(Path.is_file, list(folder.iterdir())):
            old.unlink()
        for file in list(staging.iterdir()):
            file.replace(folder / file.name)
        shutil.rmtree(staging.parent)
        write_json(receipt, {"from": addresses})
        return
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

"""The `readout-kd` command."""

import argparse
import os
import signal
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tqdm import tqdm

from readout_kd import __version__
from readout_kd.errors import UserError, plainly
from readout_kd.util.shell import require_which
from readout_kd.util.spreadsheet import csv_text

# A wheel carries the workflow inside the package. An editable install uses its checkout's.
_PACKAGED = Path(__file__).parent / "pipeline"
WORKFLOW = _PACKAGED if _PACKAGED.is_dir() else Path(__file__).parents[2]
CONFIG_OPTIONS = ("--configfile", "--configfiles")


@plainly
def main() -> None:
    if sys.argv[1:2] == ["run"]:
        run(sys.argv[2:])
    arguments = vars(_parser().parse_args(list(with_shipped_files(sys.argv[1:]))))
    sys.exit(arguments.pop("command")(**arguments))


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="readout-kd")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, title="commands")
    commands.add_parser(
        "run", add_help=False, help="run the workflow in this folder; takes Snakemake's arguments"
    )

    classify = commands.add_parser("predict", help="print a CSV of path, class and probability")
    classify.set_defaults(command=predict)
    classify.add_argument(
        "model",
        type=Path,
        metavar="MODEL",
        help="an export's folder, a model.onnx or a model.safetensors",
    )
    classify.add_argument("images", type=Path, metavar="IMAGES", nargs="+", help="files or folders")

    check = commands.add_parser(
        "doctor", help="check this machine, and estimate a config's time and disk"
    )
    check.set_defaults(command=doctor)
    several: dict[str, Any] = {"nargs": "+", "action": "extend", "default": []}
    check.add_argument("--configfile", "--configfiles", type=Path, metavar="FILE", **several)
    check.add_argument("--config", metavar="KEY=VALUE", **several)
    check.add_argument("--cores", type=int, help="as you will give it to the run (default: all)")

    tidy = commands.add_parser("prune", help="list the superseded runs in this folder")
    tidy.set_defaults(command=prune)
    tidy.add_argument("--yes", action="store_true", help="delete them")
    tidy.add_argument(
        "--unselected",
        action="store_true",
        help="include the weights of current teachers that weren't selected",
    )
    return parser


def doctor(configfile: list[Path], config: list[str], cores: int | None) -> int:
    from readout_kd.doctor.command import doctor

    return doctor(configfile, config, cores)


def prune(yes: bool, unselected: bool) -> None:
    from readout_kd.runs.prune import prune

    for line in prune(yes, unselected):
        print(line)


def predict(model: Path, images: list[Path]) -> int:
    """Returns the exit status: 1 if any image couldn't be read."""
    from readout_kd.deploy.predict import Unreadable, find_images, open_classifier, predict_files

    if not (files := list(find_images(images))):
        raise UserError(f"there are no images in {', '.join(map(str, images))}.")
    if hasattr(signal, "SIGPIPE"):
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # End quietly under `| head`.
    status, rows = 0, [("path", "class", "probability")]
    predictions = predict_files(open_classifier(model), files)
    for found in tqdm(predictions, total=len(files), unit="image", delay=2):
        if isinstance(found, Unreadable):
            tqdm.write(f"Can't read {found.path}: {found.reason}", sys.stderr)
            status = 1
        else:
            rows.append((str(found.path), found.label, f"{found.probability:.6f}"))
        sys.stdout.buffer.write(os.fsencode(csv_text(rows)))
        rows.clear()
    return status


def run(arguments: list[str]) -> None:
    from readout_kd.config.files import read_file

    require_which()
    arguments = list(with_shipped_files(arguments))
    # Snakemake reads them first, and names neither the file nor the line of a mistake.
    for option, value, _ in _values(arguments):
        if option in CONFIG_OPTIONS and Path(value).is_file():
            read_file(Path(value))
    snakemake = [sys.executable, "-m", "snakemake", "--snakefile", str(WORKFLOW / "Snakefile")]
    os.execv(sys.executable, [*snakemake, *arguments])


def with_shipped_files(arguments: list[str]) -> Iterator[str]:
    """`config/paper.yaml` and `--profile slurm` mean the shipped ones, if there are none here."""
    for option, value, argument in _values(arguments):
        names_a_file = value and option in (*CONFIG_OPTIONS, "--profile")
        shipped = names_a_file and not Path(value).exists() and (WORKFLOW / value).exists()
        yield f"{argument.removesuffix(value)}{WORKFLOW / value}" if shipped else argument


def _values(arguments: list[str]) -> Iterator[tuple[str, str, str]]:
    """For each argument: the option that it belongs to, the value that it gives, and itself."""
    option = ""
    for argument in arguments:
        value = argument
        if argument.startswith("-"):
            option, _, value = argument.partition("=")
        yield option, value, argument

"""The `readout-kd` command."""

import argparse
import os
import signal
import sys
from collections.abc import Iterator
from pathlib import Path

from tqdm import tqdm

from readout_kd import __version__
from readout_kd.errors import UserError
from readout_kd.util.spreadsheet import csv_text

# A wheel carries the workflow inside the package. An editable install uses its checkout's.
_PACKAGED = Path(__file__).parent / "pipeline"
WORKFLOW = _PACKAGED if _PACKAGED.is_dir() else Path(__file__).parents[2]


def main() -> None:
    parser = argparse.ArgumentParser(prog="readout-kd")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser(
        "run", add_help=False, help="run the workflow in this folder; takes Snakemake's arguments"
    )
    classify = commands.add_parser("predict", help="print a CSV of path, class and probability")
    classify.add_argument(
        "model",
        type=Path,
        metavar="MODEL",
        help="an export's folder, a model.onnx or a model.safetensors",
    )
    classify.add_argument("images", type=Path, metavar="IMAGES", nargs="+", help="files or folders")
    if sys.argv[1:2] == ["run"]:
        run(sys.argv[2:])
    arguments = parser.parse_args()
    try:
        sys.exit(predict(arguments.model, arguments.images))
    except UserError as error:
        sys.exit(f"Error: {error}")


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
    snakemake = [sys.executable, "-m", "snakemake", "--snakefile", str(WORKFLOW / "Snakefile")]
    os.execv(sys.executable, [*snakemake, *with_shipped_files(arguments)])


def with_shipped_files(arguments: list[str]) -> Iterator[str]:
    """`config/paper.yaml` and `--profile slurm` mean the shipped ones, if there are none here."""
    option = ""
    for argument in arguments:
        prefix, value = "", argument
        if argument.startswith("-"):
            option, equals, value = argument.partition("=")
            prefix = option + equals
        names_a_file = value and option in ("--configfile", "--configfiles", "--profile")
        shipped = names_a_file and not Path(value).exists() and (WORKFLOW / value).exists()
        yield f"{prefix}{WORKFLOW / value}" if shipped else argument

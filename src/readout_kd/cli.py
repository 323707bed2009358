"""The `readout-kd` command."""

import argparse
import json
import os
import re
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tqdm import tqdm

from readout_kd import __version__
from readout_kd.errors import UserError, plainly
from readout_kd.util.names import printable
from readout_kd.util.progress import HOW_TO_GO_ON
from readout_kd.util.shell import WORKFLOW, require_which, snakemake_command
from readout_kd.util.spreadsheet import csv_text

CONFIG_OPTIONS = ("--configfile", "--configfiles")
SEVERAL: dict[str, Any] = {"nargs": "+", "action": "extend", "default": []}
MODELS = "the folder that fit wrote, an export's folder, a model.onnx or a model.safetensors"
DATA = "a folder, an archive, or a table of paths and labels"


@plainly
def main() -> None:
    if sys.argv[1:2] == ["run"]:
        run(sys.argv[2:])
    arguments = vars(_parser().parse_args(list(with_shipped_files(sys.argv[1:]))))
    command = arguments.pop("command")
    try:
        sys.exit(command(**arguments))
    except KeyboardInterrupt:
        print(f"\n{HOW_TO_GO_ON if command is fit else 'Stopped.'}", file=sys.stderr)
        sys.exit(128 + signal.SIGINT)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="readout-kd")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, title="commands")

    train = commands.add_parser("fit", help="train, score and export the best small model for DATA")
    train.set_defaults(command=fit)
    train.add_argument("data", type=Path, metavar="DATA", help=DATA)
    train.add_argument("--out", type=Path, metavar="DIR", help="default: DATA's name and -fit")
    train.add_argument(
        "--unlabelled", type=Path, metavar="DIR", help="images from where the model will be used"
    )
    train.add_argument(
        "--minutes", type=float, metavar="M", help="the time to spend (default: 2 to 11, by size)"
    )
    train.add_argument("--seed", type=int, default=0, help="sets the splits and the batches")
    train.add_argument("--cores", type=int, help="CPU cores to use (default: all)")
    _add_reading(train)

    classify = commands.add_parser("predict", help="print a CSV of path, class and probability")
    classify.set_defaults(command=predict)
    classify.add_argument("model", type=Path, metavar="MODEL", help=MODELS)
    classify.add_argument("images", type=Path, metavar="IMAGES", nargs="+", help="files or folders")
    classify.add_argument(
        "--top", type=int, default=1, metavar="K", help="give the K likeliest classes"
    )
    classify.add_argument(
        "--min-probability",
        type=float,
        default=0,
        metavar="P",
        help="leave a class empty if its probability is below P, from 0 to 1",
    )

    score = commands.add_parser("evaluate", help="score a model on labelled images")
    score.set_defaults(command=evaluate)
    score.add_argument("model", type=Path, metavar="MODEL", help=MODELS)
    score.add_argument("data", type=Path, metavar="DATA", help=DATA)
    score.add_argument("--json", dest="as_json", action="store_true", help="print JSON")
    score.add_argument(
        "--split",
        choices=("train", "validation", "test", "all"),
        help="default: test if DATA has that split, and else all",
    )
    _add_reading(score)

    commands.add_parser(
        "run", add_help=False, help="run the workflow in this folder; takes Snakemake's arguments"
    )

    check = commands.add_parser(
        "doctor", help="check this machine, and estimate a config's time and disk"
    )
    check.set_defaults(command=doctor)
    check.add_argument("--configfile", "--configfiles", type=Path, metavar="FILE", **SEVERAL)
    check.add_argument("--config", metavar="KEY=VALUE", **SEVERAL)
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


def fit(
    data: Path,
    out: Path | None,
    unlabelled: Path | None,
    minutes: float | None,
    seed: int,
    cores: int | None,
    **options: Any,
) -> None:
    from readout_kd.recipe.command import Request, fit

    # So that the workflow's jobs end with this command.
    for ending in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(ending) is signal.SIG_DFL:
            signal.signal(ending, signal.default_int_handler)
    with _naming_options():
        fit(Request(data, unlabelled, minutes, seed, _reading(**options)), out, cores)


def predict(model: Path, images: list[Path], top: int, min_probability: float) -> int:
    """Returns the exit status: 1 if any image couldn't be read."""
    from readout_kd.datasets.image_files import find_images
    from readout_kd.deploy.predict import (
        Ranking,
        Unreadable,
        model_file,
        open_runner,
        predict_images,
    )

    if not (files := list(find_images(images))):
        raise UserError(f"there are no images in {', '.join(map(str, images))}.")
    if hasattr(signal, "SIGPIPE"):
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # End quietly under `| head`.
    runner = open_runner(model_file(model))
    ranking = Ranking(runner.about["classes"], top, min_probability)
    status, rows = 0, [["path", *ranking.columns]]
    predictions = predict_images(runner, ((str(file), file) for file in files))
    for found in tqdm(predictions, total=len(files), unit="image", delay=2):
        if isinstance(found, Unreadable):
            tqdm.write(str(found), sys.stderr)
            status = 1
        else:
            cells = ranking.cells(found.probabilities)
            rows.append(
                [found.name, *(f"{c:.6f}" if isinstance(c, float) else c or "" for c in cells)]
            )
        sys.stdout.buffer.write(os.fsencode(csv_text(rows)))
        rows.clear()
    return status


def evaluate(model: Path, data: Path, as_json: bool, split: str | None, **options: Any) -> int:
    """Returns the exit status: 1 if any image couldn't be read."""
    from readout_kd.deploy.evaluate import describe, evaluate
    from readout_kd.deploy.predict import model_file, open_runner

    file = model_file(model)
    with _naming_options():
        found = evaluate(open_runner(file), file.parent, data, _reading(**options), split)
    if as_json:
        print(json.dumps(found, indent=1))
        for warning in found["warnings"]:
            print(printable(f"Warning: {warning}"), file=sys.stderr)
    else:
        print(printable("\n".join(describe(found))))
    return int(bool(found["unreadable"]))


def _add_reading(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("reading DATA, where its layout isn't enough")
    group.add_argument("--levels", help="what each level of folders means, such as class/domain")
    repeated: dict[str, Any] = {"action": "append", "default": []}
    group.add_argument(
        "--columns", metavar="ROLE=NAME", help="a table's column, as in label=species", **repeated
    )
    group.add_argument("--exclude", metavar="PATTERN", help="files to leave out", **repeated)


def _reading(levels: str | None, columns: list[str], exclude: list[str]) -> dict[str, Any]:
    if not (levels or columns or exclude):
        return {}
    from readout_kd.config.datasets import read_reading

    if unpaired := [column for column in columns if "=" not in column]:
        raise UserError(f"--columns takes ROLE=NAME, such as label=species, not '{unpaired[0]}'.")
    pairs = (column.split("=", 1) for column in columns)
    # As in a config, a number counts the columns, and `false` says that there is none.
    named = {
        role: int(name) if name.isdecimal() else name.lower() != "false" and name
        for role, name in pairs
    }
    return read_reading(levels and re.findall(r"\w+", levels), named, exclude)


@contextmanager
def _naming_options() -> Iterator[None]:
    """The messages about a dataset speak of a config's keys."""
    try:
        yield
    except UserError as error:
        if not re.search(r"(`|  )(levels|columns|exclude)\b", str(error)):
            raise
        raise UserError(
            f"{error}\nWith this command those keys are options, as in --levels class/domain, "
            "--columns label=species or --exclude '*_mask.png'."
        ) from error


def run(arguments: list[str]) -> None:
    from readout_kd.config.files import read_file

    require_which()
    arguments = list(with_shipped_files(arguments))
    # Snakemake reads them first, and names neither the file nor the line of a mistake.
    for option, value, _ in _values(arguments):
        if option in CONFIG_OPTIONS and Path(value).is_file():
            read_file(Path(value))
    os.execv(sys.executable, [*snakemake_command(), *arguments])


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


if __name__ == "__main__":
    main()

"""The `readout-kd` command."""

import argparse
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from readout_kd import __version__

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
    _, rest = parser.parse_known_args()
    run(rest)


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

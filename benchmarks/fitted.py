"""`readout-kd fit` as a user runs it, and samples of a dataset's domains to give it."""

import json
import random
import subprocess
import sys
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

COMMAND = [sys.executable, "-m", "readout_kd.cli"]
# Of a held-out domain, to test on.
TEST_IMAGES = 800


def domains_of(data: Path) -> list[str]:
    return sorted(folder.name for folder in data.iterdir() if folder.is_dir())


def shuffled(domain: Path, seed: int = 0) -> list[Path]:
    files = sorted(domain.glob("*/*"))
    return random.Random(seed).sample(files, len(files))


def linked(files: Iterable[Path], folder: Path) -> Path:
    """A dataset of just these, as domain/class/image."""
    for file in files:
        (link := folder.joinpath(*file.parts[-3:])).parent.mkdir(parents=True, exist_ok=True)
        if not link.exists():
            link.symlink_to(file.resolve())
    return folder


def timed_fit(data: Path, out: Path, *options: object) -> float:
    """The seconds from start to exit. What it prints goes to stderr."""
    began = time.perf_counter()
    command = [*COMMAND, "fit", data, "--out", out, *options]
    subprocess.run(list(map(str, command)), stdout=sys.stderr, check=True)
    return time.perf_counter() - began


def about(export: Path) -> dict[str, Any]:
    return dict(json.loads((export / "config.json").read_bytes())["readout_kd"])

"""Running `readout-kd fit` or its recipe on samples of a dataset, and scoring what it makes."""

import json
import random
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import chdir, contextmanager
from pathlib import Path
from typing import Any

import yaml
from sklearn.metrics import accuracy_score, balanced_accuracy_score

import readout_kd
from benchmarks.harness import CORES
from readout_kd.analysis.results import Results
from readout_kd.config.experiment import read_experiment
from readout_kd.config.files import read_settings
from readout_kd.recipe.folder import CONFIG_FILE
from readout_kd.recipe.settings import Data

COMMAND = [sys.executable, "-m", "readout_kd.cli"]
# Of a held-out domain, to test on.
TEST_IMAGES = 800
# Of each other domain, where the data is to be small.
FEW = 100


def domains_of(data: Path) -> list[str]:
    return sorted(folder.name for folder in data.iterdir() if folder.is_dir())


def shuffled(domain: Path, seed: int = 0) -> list[Path]:
    files = sorted(domain.glob("*/*"))
    return random.Random(seed).sample(files, len(files))


def others(data: Path, held_out: str, seed: int, images: int = FEW) -> list[Path]:
    sources = (domain for domain in domains_of(data) if domain != held_out)
    return [file for domain in sources for file in shuffled(data / domain, seed)[:images]]


def linked(files: Iterable[Path], folder: Path) -> Path:
    """A dataset of just these, as domain/class/image."""
    for file in files:
        (link := folder.joinpath(*file.parts[-3:])).parent.mkdir(parents=True, exist_ok=True)
        if not link.exists():
            link.symlink_to(file.resolve())
    return folder


def described(data: Path) -> Data:
    sizes = {domain: len(shuffled(data / domain)) for domain in domains_of(data)}
    classes = len({folder.name for folder in data.glob("*/*")})
    return Data({"name": "pictures", "path": str(data)}, sizes, sizes, classes)


def timed_fit(data: Path, out: Path, seed: int = 0, minutes: float | None = None) -> float:
    """The seconds from start to exit."""
    began = time.perf_counter()
    _run("fit", data, "--out", out, "--seed", seed, *["--minutes", minutes] * bool(minutes))
    return time.perf_counter() - began


def run_config(out: Path, config: dict[str, Any] | None = None, *targets: Path) -> None:
    """Without a `config`, the one that is in `out`."""
    if config:
        out.mkdir(parents=True, exist_ok=True)
        (out / CONFIG_FILE).write_text(yaml.safe_dump(config))
    with chdir(out):
        _run("run", *targets, "--cores", CORES, "--configfile", CONFIG_FILE)


@contextmanager
def results_in(out: Path) -> Iterator[Results]:
    with chdir(out):
        yield Results(read_experiment(read_settings([CONFIG_FILE])))


def about(export: Path) -> dict[str, Any]:
    return dict(json.loads((export / "config.json").read_bytes())["readout_kd"])


def precision(export: Path) -> str:
    return "int8" if about(export).get("int8") else "float"


def model_scores(model: Path, test: list[Path]) -> str:
    return scores(test, list(readout_kd.load(model).predict(test)["class"]))


def scores(test: list[Path], answers: list[str]) -> str:
    """Accuracy and balanced accuracy."""
    labels = [file.parent.name for file in test]
    found = (score(labels, answers) for score in (accuracy_score, balanced_accuracy_score))
    return ", ".join(f"{100 * own:.1f}" for own in found)


def _run(*arguments: object) -> None:
    """What it prints goes to stderr, clear of the tables."""
    subprocess.run([*COMMAND, *map(str, arguments)], stdout=sys.stderr, check=True)

"""What the benchmarks share: their inputs, fresh processes, and a Markdown table."""

from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from readout_kd.batches.store import ImageStore
from readout_kd.datasets.prepare import prepare
from readout_kd.datasets.source import Source
from readout_kd.spec.catalog import METHODS
from readout_kd.spec.settings import RANDOM, Fold, RunSpec, Training
from readout_kd.util.provenance import usable_cores

CORES = usable_cores()
STUDENT = "resnet18"


@dataclass(frozen=True)
class Inputs:
    data: Path
    scratch: Path
    # The student's. Only the accuracy comparison needs real ones.
    weights: Path | None = None
    dataset: str = "benchmark"

    def store(self, size: int) -> ImageStore:
        if not (folder := self.scratch / f"{self.dataset}{size}").exists():
            prepare(Source(self.dataset, self.data), size, folder, CORES)
        return ImageStore(folder)

    def spec(self, method: str, model: str = STUDENT, size: int = 224, **train: Any) -> RunSpec:
        fold = Fold("benchmark", self.store(size).domains[0], 0)
        options = METHODS[method].options()
        return RunSpec(
            fold, "student", method, method, options, model, RANDOM, size, Training(**train)
        )


def write_photos(root: Path, counts: list[int], classes: int, size: tuple[int, int]) -> Path:
    """JPEGs with coarse shapes and fine grain, which cost about as much to decode as photos."""
    rng = np.random.default_rng(0)
    grain = rng.integers(0, 24, (*size[::-1], 3), dtype=np.uint8)
    for domain, count in enumerate(counts):
        for number in range(count):
            (folder := root / f"domain{domain}/class{number % classes}").mkdir(
                parents=True, exist_ok=True
            )
            shapes = Image.fromarray(rng.integers(0, 230, (12, 12, 3), dtype=np.uint8)).resize(size)
            Image.fromarray(np.asarray(shapes) + grain).save(folder / f"{number}.jpg", quality=85)
    return root


def in_fresh_process[Result](function: Callable[..., Result], *arguments: Any) -> Result:
    """So that neither side inherits the other's imports, flags or allocator settings."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def heading(title: str, *columns: str) -> None:
    print(f"\n{title}\n")
    row(*columns)
    row(*["---"] * len(columns))


def row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)

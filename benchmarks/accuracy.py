"""Whether speed costs accuracy: both sides on real images, at reduced scale, over seeds."""

import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from itertools import product
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image, ImageOps
from scipy import stats

from benchmarks.baseline.job import plain_run
from benchmarks.harness import CORES, Inputs, heading, row
from readout_kd.settings import Fold, RunSpec
from readout_kd.train.run import train_run

ALGORITHMS = ("mldg", "mmd", "erm")
SEEDS = range(3)
SIZE, STEPS = (96, 300) if torch.cuda.is_available() else (64, 100)
TRAIN = {"steps": STEPS, "batch_per_domain": 12, "eval_every": 100}


def run(inputs: Inputs) -> None:
    title = f"Held-out accuracy over all folds: {SIZE} px, {TRAIN}, {len(SEEDS)} seeds"
    sides = [seed_means(side, inputs) for side in (_baseline, _ours)]
    sides.append(seed_means(_baseline, shrunk(inputs)))
    heading(title, "Algorithm", "Baseline", "Ours", "Baseline, shrunk files", "Ours less baseline")
    for name, plain, ours, small in zip(ALGORITHMS, *sides, strict=True):
        low, high = stats.ttest_rel(ours, plain).confidence_interval()
        means = [f"{seeds.mean():.1f} ± {stats.sem(seeds):.1f}" for seeds in (plain, ours, small)]
        row(name, *means, f"{(ours - plain).mean():+.1f} [{low:+.1f}, {high:+.1f}]")


def seed_means(side: Callable[[Inputs, RunSpec], float | None], inputs: Inputs) -> NDArray[Any]:
    """[algorithms, seeds]"""
    domains = inputs.store(SIZE).domains
    specs = [
        replace(inputs.spec(name, size=SIZE, **TRAIN), fold=Fold("benchmark", domain, seed))
        for name, seed, domain in product(ALGORITHMS, SEEDS, domains)
    ]
    with ProcessPoolExecutor(min(CORES, len(SEEDS) * len(domains)), get_context("spawn")) as pool:
        scores = list(pool.map(side, [inputs] * len(specs), specs))
    return np.reshape(scores, (len(ALGORITHMS), len(SEEDS), -1)).mean(2)


def shrunk(inputs: Inputs) -> Inputs:
    """Files of the input's size, as PACS's are at 224 px, so that crops are as soft as ours."""
    copy = inputs.scratch / "shrunk"
    for path in inputs.data.glob("*/*/*"):
        (folder := copy / path.parent.relative_to(inputs.data)).mkdir(parents=True, exist_ok=True)
        with Image.open(path) as image:
            small = ImageOps.cover(image.convert("RGB"), (SIZE, SIZE), Image.Resampling.BILINEAR)
        small.save(folder / f"{path.name}.png")
    return replace(inputs, data=copy)


def _baseline(inputs: Inputs, spec: RunSpec) -> float:
    torch.set_num_threads(1)
    return plain_run(inputs.data, spec, inputs.weights, workers=0, every_split=False)[0]


def _ours(inputs: Inputs, spec: RunSpec) -> float | None:
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory(dir=inputs.scratch) as folder:
        return train_run(spec, inputs.store(SIZE), Path(folder), weights=inputs.weights).test_acc

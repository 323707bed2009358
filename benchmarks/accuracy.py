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
from scipy import stats

from benchmarks.baseline.job import plain_run
from benchmarks.harness import CORES, Inputs, heading, row
from readout_kd.spec.settings import Fold, RunSpec
from readout_kd.train.run import train_run

ALGORITHMS = ("mldg", "mmd", "erm")
SIZE, STEPS = (96, 300) if torch.cuda.is_available() else (64, 100)
TRAIN = {"steps": STEPS, "batch_per_domain": 12, "eval_every": 100}


def run(inputs: Inputs, seeds: range) -> None:
    # Only a built-in dataset is sure to get DomainBed's splits, which the baseline uses.
    inputs = replace(inputs, dataset="pacs")
    heading(
        f"Held-out accuracy over all folds: {SIZE} px, {TRAIN}, {len(seeds)} seeds",
        *("Algorithm", "Baseline", "Ours", "Difference, with its paired 95% interval", "By seed"),
    )
    for name in ALGORITHMS:
        plain, ours = (_seed_means(side, inputs, name, seeds) for side in (_baseline, _ours))
        low, high = stats.ttest_rel(ours, plain).confidence_interval()
        row(
            name,
            *(f"{scores.mean():.1f} ± {stats.sem(scores):.1f}" for scores in (plain, ours)),
            f"{(ours - plain).mean():+.1f} [{low:+.1f}, {high:+.1f}]",
            ", ".join(f"{a:.1f} → {b:.1f}" for a, b in zip(plain, ours, strict=True)),
        )


def _seed_means(
    side: Callable[[Inputs, RunSpec], float | None], inputs: Inputs, algorithm: str, seeds: range
) -> NDArray[Any]:
    specs = [
        replace(inputs.spec(algorithm, size=SIZE, **TRAIN), fold=Fold("benchmark", domain, seed))
        for seed, domain in product(seeds, inputs.store(SIZE).domains)
    ]
    with ProcessPoolExecutor(min(CORES, len(specs)), get_context("spawn")) as pool:
        scores = list(pool.map(side, [inputs] * len(specs), specs))
    return np.reshape(scores, (len(seeds), -1)).mean(1)


def _baseline(inputs: Inputs, spec: RunSpec) -> float:
    torch.set_num_threads(1)
    return plain_run(inputs.data, spec, inputs.weights, workers=0, every_split=False)[0]


def _ours(inputs: Inputs, spec: RunSpec) -> float | None:
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory(dir=inputs.scratch) as folder:
        return train_run(spec, inputs.store(SIZE), Path(folder), weights=inputs.weights).test_acc

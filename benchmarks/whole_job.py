"""A whole ResNet-18 ERM job of 5,001 steps, from process start to exit."""

import tempfile
import time
from pathlib import Path

from benchmarks.harness import CORES, Inputs, heading, in_fresh_process, row

STEPS, EVAL_EVERY = 5001, 300


def run(inputs: Inputs, baseline_steps: int) -> None:
    inputs.store(224)
    heading("Whole ResNet-18 job", "Side", "Seconds")
    for cache in ("first run", "warm compile cache"):
        started = time.monotonic()
        in_fresh_process(_ours, inputs)
        ours = time.monotonic() - started
        row(f"Ours, {cache}", f"{ours:.1f}")
    started = time.monotonic()
    evaluations = in_fresh_process(_baseline, inputs, baseline_steps)
    baseline = time.monotonic() - started
    row(f"Baseline, {baseline_steps:,} steps", f"{baseline:.1f}")
    if baseline_steps < STEPS:
        interval = (evaluations[-1] - evaluations[0]) / (baseline_steps - 1) * EVAL_EVERY
        baseline += interval * (STEPS - baseline_steps) / EVAL_EVERY
        row(f"Baseline, projected at {interval:.1f} s per {EVAL_EVERY} steps", f"{baseline:.0f}")
    row("Ratio", f"{baseline / ours:.1f}×")


def _ours(inputs: Inputs) -> None:
    from readout_kd.util.startup import quick_imports

    with quick_imports():
        from readout_kd.train.run import train_run

    with tempfile.TemporaryDirectory(dir=inputs.scratch) as folder:
        train_run(inputs.spec("erm"), inputs.store(224), Path(folder), weights=inputs.weights)


def _baseline(inputs: Inputs, steps: int) -> list[float]:
    from benchmarks.baseline.job import plain_run

    spec = inputs.spec("erm", steps=steps)
    return plain_run(inputs.data, spec, inputs.weights, min(8, CORES), every_split=True)[1]

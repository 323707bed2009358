"""The time and memory of a training step on a GPU."""

import gc
import time
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

import torch

from benchmarks.harness import STUDENT, Inputs, heading, in_fresh_process, row
from benchmarks.step_cases import CYCLE, FORWARD, OTHER_MODELS, VIT, Case, baseline_steps, our_steps
from readout_kd.spec.catalog import ALGORITHMS

MODELS = (STUDENT, "resnet152", VIT)
# Long enough to hold the capture of DANN's two phases.
WARM_UP = 10


class Timing(NamedTuple):
    ms: float
    # Allocated, not counting stored images.
    peak_gib: float


def run(inputs: Inputs) -> None:
    erm = [Case("erm", model) for model in MODELS]
    others = [Case(name) for name in ALGORITHMS if name != "erm"]
    kd, adjusted, outputs = Case("kd"), Case("kd_f_adj"), Case(FORWARD, VIT)
    plain, ours = _compare(inputs, erm)
    plain |= in_fresh_process(time_baseline, inputs, [*others, kd])
    ours |= in_fresh_process(time_ours, inputs, [*others, kd, adjusted, outputs])

    heading(
        "Other algorithms, ResNet-18", "Algorithm", "fp32 ms", "Ours ms", "Ratio", "Of ERM's ratio"
    )
    erm_ratio = plain[erm[0]].ms / ours[erm[0]].ms
    for case in others:
        ratio = plain[case].ms / ours[case].ms
        row(
            case.method,
            f"{plain[case].ms:.1f}",
            f"{ours[case].ms:.2f}",
            f"{ratio:.1f}×",
            f"{ratio / erm_ratio:.0%}",
        )

    # The baseline is given the forecaster for free: it runs six plain KD students.
    slow_fold = 2 * plain[erm[0]].ms + 6 * plain[kd].ms
    fast_fold = 2 * (ours[erm[0]].ms + ours[kd].ms + ours[outputs].ms) + 4 * ours[adjusted].ms
    heading("Distillation from ViT-L/16", "A step of", "Live teacher ms", "Ours ms", "Ratio")
    row("teacher outputs", "", f"{ours[outputs].ms:.1f}", "")
    row("kd", f"{plain[kd].ms:.0f}", f"{ours[kd].ms:.2f}", "")
    row("kd_f_adj", "", f"{ours[adjusted].ms:.2f}", f"{ours[adjusted].ms / ours[kd].ms:.2f} of kd")
    row(
        "all eight students",
        f"{slow_fold:.0f}",
        f"{fast_fold:.0f}",
        f"{slow_fold / fast_fold:.1f}×",
    )


def other_models(inputs: Inputs) -> None:
    _compare(inputs, OTHER_MODELS)


def _compare(inputs: Inputs, cases: list[Case]) -> tuple[dict[Case, Timing], dict[Case, Timing]]:
    for case in cases:
        inputs.store(case.size)
    with_autocast = [case._replace(bf16=True) for case in cases]
    plain = in_fresh_process(time_baseline, inputs, [*cases, *with_autocast])
    ours = in_fresh_process(time_ours, inputs, cases)
    heading(
        "ERM step of 96 images",
        *("Model", "Size", "fp32 ms", "bf16 autocast ms", "Ours ms", "Ratio", "Peak GiB"),
    )
    for case in cases:
        slow, autocast, fast = plain[case], plain[case._replace(bf16=True)], ours[case]
        row(
            case.model,
            case.size,
            *(f"{timing.ms:.2f}" for timing in (slow, autocast, fast)),
            f"{slow.ms / fast.ms:.1f}×",
            f"{slow.peak_gib:.1f} → {fast.peak_gib:.1f} ({fast.peak_gib / slow.peak_gib:.0%})",
        )
    return plain, ours


def time_baseline(inputs: Inputs, cases: list[Case]) -> dict[Case, Timing]:
    return {case: _time(baseline_steps(inputs, case), warm_up=3, multiple=2) for case in cases}


def time_ours(inputs: Inputs, cases: list[Case]) -> dict[Case, Timing]:
    def timed(case: Case) -> Timing:
        torch.compiler.reset()
        warm_up, multiple = (CYCLE, CYCLE) if case.method == "kd_f_adj" else (WARM_UP, 2)
        ms, peak_gib = _time(our_steps(inputs, case), warm_up, multiple)
        return Timing(ms, peak_gib - inputs.store(case.size).images.nbytes / 2**30)

    return {case: timed(case) for case in cases}


def _time(steps: Iterator[Any], warm_up: int, multiple: int) -> Timing:
    """The mean of at least a second's steps."""

    def advance(count: int) -> float:
        started = time.perf_counter()
        for _ in islice(steps, count):
            pass
        torch.cuda.synchronize()
        return time.perf_counter() - started

    gc.collect()
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    advance(warm_up)
    count = multiple * (1 + int(1 / advance(multiple)))
    ms = 1000 * advance(count) / count
    return Timing(ms, torch.cuda.max_memory_allocated() / 2**30)

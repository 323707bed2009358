"""Training steps. Ours always include drawing, gathering and augmenting the batch.

On a GPU the baseline's batch is already there. On a CPU it comes from the baseline's loaders.
"""

import gc
import time
from collections.abc import Iterator
from itertools import islice, repeat
from typing import Any, NamedTuple

import numpy as np
import torch

from benchmarks.baseline.job import domain_parts, training_batches
from benchmarks.baseline.updates import DEVICE, plain_model, plain_update
from benchmarks.harness import STUDENT, Inputs, heading, in_fresh_process, row
from readout_kd.catalog import ALGORITHMS
from readout_kd.data.feed import Feed
from readout_kd.runtime import Runtime
from readout_kd.train.loop import run_steps
from readout_kd.train.run import build_method
from readout_kd.train.teacher_outputs import stream_outputs

VIT = "vit_large_patch16_224"
MODELS = (STUDENT, "resnet152", VIT)
ON_GPU = DEVICE.type == "cuda"
# Long enough to hold the capture of DANN's two phases.
WARM_UP = 10 if ON_GPU else 2
# One whole turn of the student and the forecaster.
CYCLE = 50
FORWARD = "teacher outputs"
# A shared CPU's speed drifts by the minute, so the sides take turns.
CPU_ROUNDS = 3


class Case(NamedTuple):
    method: str
    model: str = STUDENT
    size: int = 224
    bf16: bool = False


OTHER_MODELS = [
    Case("erm", "mobilenetv3_large_100", 128),
    Case("erm", "efficientnet_b0", 112),
    Case("erm", "convnext_atto", 160),
    Case("erm", "vit_tiny_patch16_224", 144),
    Case("erm", "resnet50", 80),
]


class Timing(NamedTuple):
    ms: float
    # Allocated on a GPU, not counting stored images.
    peak_gib: float


def run(inputs: Inputs) -> None:
    (_on_gpu if ON_GPU else _on_cpu)(inputs)


def _on_cpu(inputs: Inputs) -> None:
    _compare(inputs, "ERM", [Case("erm"), Case("erm", size=96)], CPU_ROUNDS)
    pair = [Case(method, size=96) for method in ("kd", "kd_f_adj")]
    kd, adjusted = in_fresh_process(time_ours, inputs, pair).values()
    print(f"\nkd_f_adj takes {adjusted.ms / kd.ms:.2f}× the time of kd at 96 px.")


def other_models(inputs: Inputs) -> None:
    _compare(inputs, "Other models and sizes", OTHER_MODELS, rounds=1)


def _compare(inputs: Inputs, title: str, cases: list[Case], rounds: int) -> None:
    heading(
        f"{title}: a step of 96 images, as the median of {rounds}",
        *("Model", "Size", "fp32 ms", "bf16 autocast ms", "Ours ms", "Ratio", "Each round's"),
    )
    for case in cases:
        inputs.store(case.size)
        times = []
        for _ in range(rounds):
            plain = in_fresh_process(time_baseline, inputs, [case, case._replace(bf16=True)])
            ours = in_fresh_process(time_ours, inputs, [case])
            times.append([timing.ms for timing in (*plain.values(), *ours.values())])
        medians = np.median(times, axis=0)
        row(
            case.model,
            case.size,
            *(f"{ms:.0f}" for ms in medians),
            f"{medians[0] / medians[2]:.2f}×",
            ", ".join(f"{slow / fast:.2f}" for slow, _, fast in times),
        )


def _on_gpu(inputs: Inputs) -> None:
    inputs.store(224)
    erm = [Case("erm", model) for model in MODELS]
    others = [Case(name) for name in ALGORITHMS if name != "erm"]
    kd, adjusted, outputs = Case("kd"), Case("kd_f_adj"), Case(FORWARD, VIT)
    plain = in_fresh_process(
        time_baseline, inputs, [*erm, *(c._replace(bf16=True) for c in erm), *others, kd]
    )
    ours = in_fresh_process(time_ours, inputs, [*erm, *others, kd, adjusted, outputs])

    heading(
        "ERM step of 96 images",
        "Model",
        "fp32 ms",
        "bf16 autocast ms",
        "Ours ms",
        "Ratio",
        "Peak GiB",
    )
    for case in erm:
        slow, autocast, fast = plain[case], plain[case._replace(bf16=True)], ours[case]
        memory = f"{slow.peak_gib:.1f} → {fast.peak_gib:.1f} ({fast.peak_gib / slow.peak_gib:.0%})"
        row(
            case.model,
            f"{slow.ms:.1f}",
            f"{autocast.ms:.1f}",
            f"{fast.ms:.2f}",
            f"{slow.ms / fast.ms:.1f}×",
            memory,
        )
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


def time_baseline(inputs: Inputs, cases: list[Case]) -> dict[Case, Timing]:
    def steps(case: Case) -> Iterator[Any]:
        store, spec = inputs.store(case.size), inputs.spec(case.method, case.model, case.size)
        classes, domains = len(store.classes), len(store.domains) - 1
        model = plain_model(case.model, classes, case.size)
        teacher = plain_model(VIT, classes, case.size).eval() if case.method == "kd" else None
        batches = training_batches(
            domain_parts(inputs.data, spec), spec, workers=0 if ON_GPU else 1
        )
        update = plain_update(case.method, model, domains, case.bf16, teacher)
        return map(update, repeat(next(batches)) if ON_GPU else batches)

    return {case: _time(steps(case), warm_up=3, multiple=2) for case in cases}


def time_ours(inputs: Inputs, cases: list[Case]) -> dict[Case, Timing]:
    def timed(case: Case) -> Timing:
        torch._dynamo.reset()
        store = inputs.store(case.size)
        spec = inputs.spec("erm" if case.method == FORWARD else case.method, case.model, case.size)
        runtime = Runtime.detect(spec)
        method, feed = build_method(spec, store, None, runtime), Feed(store, runtime)
        images = (len(store.domains) - 1) * spec.train.batch_per_domain
        teacher = np.zeros((spec.train.steps, images, len(store.classes)), np.float32)
        steps: Iterator[Any] = run_steps(method, feed, spec.stream, {"logits": teacher})
        if case.method == FORWARD:
            steps = stream_outputs(method.network, feed, spec.stream)
        cycles = case.method == "kd_f_adj"
        found = _time(steps, CYCLE if cycles and ON_GPU else WARM_UP, CYCLE if cycles else 2)
        stored = 0 if feed.resident is None else feed.resident.nbytes / 2**30
        return found._replace(peak_gib=found.peak_gib - stored)

    return {case: timed(case) for case in cases}


def _time(steps: Iterator[Any], warm_up: int, multiple: int) -> Timing:
    """The mean of at least a second's steps on a GPU, or ten seconds' on a CPU."""

    def advance(count: int) -> float:
        started = time.perf_counter()
        for _ in islice(steps, count):
            pass
        if ON_GPU:
            torch.cuda.synchronize()
        return time.perf_counter() - started

    gc.collect()
    if ON_GPU:
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
    advance(warm_up)
    count = multiple * (1 + int((1 if ON_GPU else 10) / advance(multiple)))
    ms = 1000 * advance(count) / count
    return Timing(ms, torch.cuda.max_memory_allocated() / 2**30 if ON_GPU else 0)

"""Training steps to time. Ours always include drawing, gathering and augmenting the batch.

On a GPU the baseline's batch is already there. On a CPU it comes from the baseline's loaders.
"""

from collections.abc import Iterator
from functools import partial
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np

from benchmarks.baseline.job import domain_parts, training_batches
from benchmarks.baseline.updates import DEVICE, plain_model, plain_update
from benchmarks.harness import STUDENT, Inputs
from readout_kd.batches.feed import Feed
from readout_kd.methods.base import Method, moving_share
from readout_kd.runtime import Runtime
from readout_kd.spec.entries import entry_of
from readout_kd.spec.settings import Training
from readout_kd.train.averaging import Average
from readout_kd.train.loop import STEADY_SPAN, run_steps
from readout_kd.train.run import build_method
from readout_kd.train.teacher_outputs import stream_outputs

VIT = "vit_large_patch16_224"
ON_GPU = DEVICE.type == "cuda"
# One whole turn of the student and the forecaster.
CYCLE = 50
FORWARD = "teacher outputs"


class Case(NamedTuple):
    method: str
    model: str = STUDENT
    size: int = 224
    bf16: bool = False
    steps: int = Training().steps


OTHER_MODELS = [
    Case("erm", "mobilenetv3_large_100", 128),
    Case("erm", "efficientnet_b0", 112),
    Case("erm", "convnext_atto", 160),
    Case("erm", "vit_tiny_patch16_224", 144),
    Case("erm", "resnet50", 80),
]
DINOV2 = Case("erm", "vit_small_patch14_dinov2", 168)


def baseline_steps(inputs: Inputs, case: Case) -> Iterator[Any]:
    store, spec = inputs.store(case.size), inputs.spec(case.method, case.model, case.size)
    classes, domains = len(store.classes), len(store.domains) - 1
    model = plain_model(case.model, classes, case.size)
    teacher = plain_model(VIT, classes, case.size).eval() if case.method == "kd" else None
    batches = training_batches(domain_parts(inputs.data, spec), spec, workers=0 if ON_GPU else 1)
    update = plain_update(case.method, model, domains, case.bf16, teacher)
    return map(update, repeat(next(batches)) if ON_GPU else batches)


def our_steps(inputs: Inputs, case: Case) -> Iterator[Any]:
    store = inputs.store(case.size)
    name = "erm" if case.method == FORWARD else case.method
    train = {"steps": case.steps, **entry_of(name).train}
    spec = inputs.spec(name, case.model, case.size, **train)
    runtime = Runtime.detect(spec)
    method, feed = build_method(spec, store, None, runtime), Feed(store, runtime, resident=ON_GPU)
    if case.method == FORWARD:
        return stream_outputs(method.network, feed, spec.stream)
    images = (len(store.domains) - 1) * spec.train.batch_per_domain
    teacher = np.zeros((spec.train.steps, images, len(store.classes)), np.float32)
    return _with_averages(method, run_steps(method, feed, spec.stream, {"logits": teacher}))


def _with_averages(method: Method, steps: Iterator[Any]) -> Iterator[None]:
    """What the training loop adds to every step."""
    steady = partial(moving_share, span=STEADY_SPAN * method.task.train.steps)
    averages = [Average(method, {}, share) for share in (method.average_share, steady)]
    for done, _ in enumerate(steps, 1):
        method.after_step(done)
        for average in averages:
            average.update(done)
        yield

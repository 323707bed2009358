"""The time and memory that a job takes.

Requests to a scheduler and `doctor`'s estimate count the same work. A request takes its pace from
the model's size, and `doctor` from steps that it times.
"""

import math
from typing import NamedTuple

from readout_kd.plan.work import Work
from readout_kd.spec.entries import entry_of, teacher_needs
from readout_kd.spec.frozen import FROZEN
from readout_kd.spec.model_sizes import ModelSize, ModelSizes
from readout_kd.spec.settings import RunSpec


class Pace(NamedTuple):
    """Seconds that one model takes on one machine."""

    # Once for each job: imports, loading and compiling.
    start: float
    # For each image: in a step of ERM, in a teacher's pass over a stream, and in validation.
    train: float
    teach: float
    evaluate: float
    # For each image that the kept weights are scored on, which a student does in fp32.
    score: float


class Processor(NamedTuple):
    """Seconds of a training step in bf16 that go to each of these."""

    multiply_add: float
    activation: float
    augmented_pixel: float
    start: float

    def network(self, size: ModelSize) -> float:
        return self.multiply_add * size.multiply_adds + self.activation * size.activations


# Fitted to the step times in docs/performance.md.
H100 = Processor(multiply_add=6.4e-15, activation=12e-12, augmented_pixel=0.35e-9, start=30)
CPU_CORE = Processor(multiply_add=12e-12, activation=6.5e-9, augmented_pixel=40e-9, start=6)
FP32_SLOWDOWN = 4
FORWARD_SHARE = 1 / 3
# After the kept weights are scored, so are their average and the last ones.
FURTHER_VALIDATION_PASSES, FURTHER_TEST_PASSES = 1, 2
# Core-seconds for an ordinary photo: to read it, and for each pixel that is kept.
DECODE_IMAGE, DECODE_PIXEL = 0.5e-3, 60e-9

# A request allows for slower hardware: a little where the job can go on from a saved state, and a
# lot where it would have to start again.
MARGIN, MARGIN_WITHOUT_SAVES = 4, 16
SPARE_MINUTES = 10
BASE_MB = 3000
# On a GPU the host also holds the compiler, and on a CPU the activations and their gradients.
COMPILER_MB, BYTES_PER_ACTIVATION = 3000, 12
# In fp32: weights, gradients, Adam's two moments, the average and four copies to score or save.
BYTES_PER_PARAMETER = 36
BYTES_PER_LISTED_IMAGE = 4000


def projected_pace(work: Work, sizes: ModelSizes, gpu: bool, threads: int = 1) -> Pace:
    """On an H100, or on a recent CPU's cores."""
    processor = H100 if gpu else CPU_CORE
    network = processor.network(size_of(work, sizes))
    run = run_of(work)
    if fp32 := run.train.precision == "fp32":
        network *= FP32_SLOWDOWN
    augment = processor.augmented_pixel * work.image_size**2
    forward, speed_up = FORWARD_SHARE * network, 1 if gpu else threads**0.8
    train = (network + augment) * live_teacher_slowdown(work, sizes, gpu)
    evaluate = forward * (2 if gpu else 1)  # On a GPU it isn't compiled.
    score = evaluate * (FP32_SLOWDOWN if run.role == "student" and not fp32 else 1)
    per_image = (train, forward + augment, evaluate, score)
    return Pace(processor.start, *(seconds / speed_up for seconds in per_image))


def live_teacher_slowdown(work: Work, sizes: ModelSizes, gpu: bool) -> float:
    """Of a step that also runs its teacher, which is taken to be the largest model."""
    if not runs_its_teacher(work):
        return 1
    network = (H100 if gpu else CPU_CORE).network
    return 1 + FORWARD_SHARE * max(map(network, sizes.values())) / network(size_of(work, sizes))


def runs_its_teacher(work: Work) -> bool:
    return "network" in teacher_needs(run_of(work).method, run_of(work).options)


def threads_per_job(wanted: int, cores: int, gpu_jobs: int) -> int:
    """On one machine: few enough that all of its GPU jobs can run at once."""
    return max(1, min(wanted, cores // max(1, gpu_jobs)))


def run_of(work: Work) -> RunSpec:
    assert work.spec is not None, "preparing a dataset involves no run"
    return work.spec


def size_of(work: Work, sizes: ModelSizes) -> ModelSize:
    return sizes[run_of(work).model, run_of(work).input_size]


def batch_images(work: Work) -> int:
    return work.source_domains * run_of(work).train.batch_per_domain


def stream_images(work: Work) -> int:
    return batch_images(work) * run_of(work).train.steps


def split_images(work: Work) -> tuple[float, float]:
    """How many images validate and how many test, taking the domains as equally large."""
    run = run_of(work)
    held_out = work.images / (work.source_domains + 1) if run.fold.held_out is not None else 0
    share, most = run.fold.validation_share, run.train.max_scored or math.inf
    return min(most, share * (work.images - held_out)), min(most, (1 - share) * held_out)


def seconds(work: Work, pace: Pace) -> float:
    """Of a training run or a teacher's outputs, from the job's start to its end."""
    if work.kind == "teacher_outputs":
        return pace.start + pace.teach * stream_images(work)
    run, (validation, test) = run_of(work), split_images(work)
    probed = min(work.images, run.train.probe_images or 0)
    if run.method in FROZEN:
        embedded = min(work.images / work.shared_by, (probed or math.inf) + validation + test)
        return pace.start + pace.evaluate * embedded
    training = pace.train * entry_of(run.method).cost * stream_images(work)
    validating = pace.evaluate * validation * math.ceil(run.train.steps / run.train.eval_every)
    further = FURTHER_VALIDATION_PASSES * validation + FURTHER_TEST_PASSES * test
    scoring = pace.score * (validation + test) + pace.evaluate * further
    if run.train.max_scored:
        scoring = pace.evaluate * test
    return pace.start + pace.evaluate * probed + training + validating + scoring


def preparation_seconds(work: Work, threads: int) -> float:
    return work.images * (DECODE_IMAGE + DECODE_PIXEL * work.image_size**2) / threads


def requested_minutes(work: Work, projected_seconds: float) -> int:
    margin = MARGIN if work.kind == "train" else MARGIN_WITHOUT_SAVES
    # The first of the jobs that share some work may have to do all of it.
    return SPARE_MINUTES + math.ceil(margin * work.shared_by * projected_seconds / 60)


def teacher_output_bytes(work: Work, features: int) -> int:
    """Logits in fp32 and, if they are wanted, so many features in fp16."""
    return stream_images(work) * (4 * work.classes + (2 * features if work.features else 0))


def memory_mb(work: Work, sizes: ModelSizes, gpu: bool) -> int:
    """The host's memory."""
    size = size_of(work, sizes)
    # Without gradients only a few layers' activations exist at a time.
    kept = BYTES_PER_ACTIVATION if work.kind == "train" else 1
    working = COMPILER_MB * 1e6 if gpu else kept * size.activations * batch_images(work)
    # Allowing for the widest teacher, and for the copy that saving or loading takes.
    outputs = 2 * teacher_output_bytes(work, max(other.features for other in sizes.values()))
    weights = BYTES_PER_PARAMETER * size.parameters
    if runs_its_teacher(work):
        weights += 2 * 4 * max(other.parameters for other in sizes.values())
    return BASE_MB + math.ceil((weights + working + outputs) / 1e6)


def preparation_memory_mb(work: Work) -> int:
    return BASE_MB + math.ceil(BYTES_PER_LISTED_IMAGE * work.images / 1e6)

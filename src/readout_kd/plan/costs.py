"""The time and memory to ask a scheduler for. They are generous, and grow with each retry."""

import math
import re
from typing import NamedTuple

from readout_kd.spec.entries import has_forecaster
from readout_kd.spec.settings import RunSpec


class Size(NamedTuple):
    pattern: str
    # Multiply-adds for one 224-pixel image, in billions.
    work: float
    # Activations kept for one such image in fp32.
    activations_mb: int
    parameters_millions: int


# By name, because planning doesn't import timm. The first match counts.
SIZES = (
    Size(r"^test_", 0.1, 5, 1),
    Size(r"resnet(10t|14t|18|26|34)|mobilenet|efficientnet_b[01]", 2, 40, 20),
    Size(r"large|huge|giant", 62, 330, 305),
    Size(r"resnet(101|152)|base", 15, 210, 90),
    Size(r"", 6, 120, 40),
)
# Multiply-adds a minute, in billions: a ten-year-old GPU in fp32, and one CPU core.
GPU_RATE, CORE_RATE = 100_000, 600
START_MINUTES = 10
BASE_MB = 3000
# One image's features in fp16, for a teacher as wide as ResNet-152. Saving them takes a copy.
FEATURE_BYTES = 2 * 2 * 2048


def _size(spec: RunSpec) -> Size:
    return next(size for size in SIZES if re.search(size.pattern, spec.model))


def _scale(spec: RunSpec, sources: int) -> float:
    """A batch, in 224-pixel images."""
    return sources * spec.train.batch_per_domain * (spec.input_size / 224) ** 2


def minutes(spec: RunSpec, sources: int, gpu: bool, threads: int, attempt: int) -> int:
    passes = 7 if spec.method in ("mldg", "best_dg") else 5 if has_forecaster(spec.method) else 3.5
    work = passes * _size(spec).work * _scale(spec, sources) * spec.train.steps
    return (
        START_MINUTES + math.ceil(work / (GPU_RATE if gpu else CORE_RATE * threads))
    ) << attempt - 1


def memory_mb(spec: RunSpec, sources: int, gpu: bool, attempt: int, features: bool) -> int:
    size = _size(spec)
    # On a GPU the host holds the compiler and a saved state; on a CPU, the activations too.
    working = 3000 if gpu else size.activations_mb * _scale(spec, sources)
    if features:
        working += FEATURE_BYTES * sources * spec.train.batch_per_domain * spec.train.steps / 1e6
    return math.ceil((BASE_MB + 24 * size.parameters_millions + working) * (attempt + 1) / 2)

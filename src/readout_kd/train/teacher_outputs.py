"""A teacher's outputs for every batch of a stream: computed once, read by each student."""

from collections.abc import Iterator
from importlib import import_module
from itertools import islice
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F

from readout_kd.batches.augment import training_images
from readout_kd.batches.feed import Feed
from readout_kd.batches.store import ImageStore
from readout_kd.batches.stream import Arrays, Stream
from readout_kd.batches.teacher_cache import TeacherCache
from readout_kd.networks.backbone import Network
from readout_kd.networks.build import build_network
from readout_kd.networks.weights import open_trained
from readout_kd.runtime import Runtime, Tensors, with_fallbacks
from readout_kd.spec.frozen import FROZEN, FROZEN_RUN
from readout_kd.spec.records import RECORD, RunRecord
from readout_kd.spec.settings import StreamSpec
from readout_kd.util.progress import Progress, log

# Reading back waits for the device, and all of a stream's features might not fit there.
BATCHES_PER_READ = 50


def open_teacher(teacher: RunRecord, weights: Path, runtime: Runtime) -> Network:
    if teacher.settings.method in FROZEN:
        return import_module(FROZEN_RUN).FrozenTeacher(teacher, weights, runtime)
    return build_network(teacher.settings, open_trained(weights)[0], runtime)


def store_teacher_outputs(
    teacher_folder: Path,
    stream: StreamSpec,
    store: ImageStore,
    path: Path,
    runtime: Runtime | None = None,
    features: bool = False,
) -> None:
    teacher = RunRecord.read(teacher_folder / RECORD)
    weights = teacher.verified_model(teacher_folder)
    file = TeacherCache(path, teacher, stream, store.content, features)

    def attempt(runtime: Runtime) -> Arrays:
        network = open_teacher(teacher, weights, runtime)
        batches = stream_outputs(network, Feed(store, runtime), stream)
        return _gather(batches, file.names, stream.steps)

    file.write(with_fallbacks(attempt, runtime or Runtime.detect(teacher.settings, stream.steps)))
    log.info("Stored the outputs of %s for %d batches.", teacher.settings.name, stream.steps)


def stream_outputs(network: Network, feed: Feed, stream: StreamSpec) -> Iterator[Tensors]:
    augment = feed.runtime.compile(training_images)
    network.eval()

    @torch.no_grad()
    def forward(inputs: Tensors) -> Tensors:
        outputs = network(augment(inputs))
        # Only the direction is matched, and at unit length fp16 can't overflow.
        return {"logits": outputs.logits, "features": F.normalize(outputs.features).half()}

    batches = Stream(feed.store, stream)
    return map(feed.runtime.capture(forward), feed(batches[p] for p in range(stream.steps)))


def _gather(batches: Iterator[Tensors], names: list[str], steps: int) -> Arrays:
    gathered: Arrays = {}
    progress = Progress("Teacher outputs", steps, "batch")
    for start in range(0, steps, BATCHES_PER_READ):
        some = list(islice(batches, BATCHES_PER_READ))
        for name in names:
            values = torch.stack([batch[name] for batch in some]).cpu().numpy()
            if name not in gathered:
                gathered[name] = np.empty((steps, *values.shape[1:]), values.dtype)
            gathered[name][start : start + len(some)] = values
        progress.update(start + len(some))
    return gathered

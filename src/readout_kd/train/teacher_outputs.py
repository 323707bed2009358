"""A teacher's logits for every batch of a stream: computed once, read by each student."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from readout_kd.artifacts import file_digest
from readout_kd.data.augment import apply_views
from readout_kd.data.feed import Feed
from readout_kd.data.store import Store
from readout_kd.data.stream import Stream
from readout_kd.data.teacher_logits import TeacherLogits
from readout_kd.errors import UserError
from readout_kd.networks.backbone import Network, build_network
from readout_kd.networks.weights import open_trained
from readout_kd.progress import Progress, log
from readout_kd.records import MODEL, RECORD, RunRecord
from readout_kd.runtime import Runtime, Tensors, with_fallbacks
from readout_kd.settings import RunSpec, StreamSpec


def store_teacher_outputs(
    teacher_folder: Path,
    stream: StreamSpec,
    store: Store,
    path: Path,
    runtime: Runtime | None = None,
) -> None:
    teacher = RunRecord.read(teacher_folder / RECORD)
    weights = teacher_folder / MODEL
    if file_digest(weights) != teacher.files[MODEL]:
        raise UserError(f"{weights} is damaged. Delete it, and the teacher will be trained again.")
    runtime = runtime or Runtime.detect(teacher.settings, stream.steps)
    logits = with_fallbacks(
        partial(_run_teacher, teacher.settings, weights, stream, store), runtime
    )
    TeacherLogits(path, teacher, stream, store.content).write(logits)
    log.info("Stored the outputs of %s for %d batches.", teacher.settings.name, stream.steps)


def _run_teacher(
    teacher: RunSpec, weights: Path, stream: StreamSpec, store: Store, runtime: Runtime
) -> NDArray[np.float32]:
    model = open_trained(weights)[0]
    network = build_network(teacher, model, runtime)
    images = (len(store.domains) - 1) * stream.batch_per_domain
    logits = torch.empty(stream.steps, images, len(store.classes), device=runtime.device)
    progress = Progress("Teacher outputs", stream.steps, "batch")
    for position, batch in enumerate(stream_logits(network, Feed(store, runtime), stream)):
        logits[position] = batch
        progress.update(position + 1)
    return logits.cpu().numpy()


def stream_logits(network: Network, feed: Feed, stream: StreamSpec) -> Iterator[torch.Tensor]:
    augment = feed.runtime.compile(apply_views)
    network.eval()

    @torch.no_grad()
    def forward(inputs: Tensors) -> Tensors:
        return {"logits": network(augment(inputs["pixels"], inputs["views"])).logits}

    step, batches = feed.runtime.capture(forward), Stream(feed.store, stream)
    for inputs in feed(batches[position] for position in range(stream.steps)):
        yield step(inputs)["logits"]


def load_teacher_outputs(
    teacher: RunRecord, stream: StreamSpec, store: Store, path: Path
) -> NDArray[np.float32]:
    return TeacherLogits(path, teacher, stream, store.content).read()

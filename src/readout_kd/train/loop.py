"""The one training loop. It sees the source domains only."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from readout_kd.catalog import Part
from readout_kd.data.augment import apply_views
from readout_kd.data.feed import Feed
from readout_kd.data.stream import Arrays, Stream, generator
from readout_kd.methods.base import Batch, Method
from readout_kd.progress import Progress
from readout_kd.runtime import Step, Tensors
from readout_kd.settings import StreamSpec
from readout_kd.train.evaluate import accuracy, predict
from readout_kd.train.history import History

STEPS_BETWEEN_CHECKS = 100


def run_steps(
    method: Method[Any],
    feed: Feed,
    stream: StreamSpec,
    teacher_logits: NDArray[np.float32] | None = None,
) -> Iterator[list[Tensors]]:
    """Train, yielding after each step what its updates reported."""
    runtime = feed.runtime
    augment = runtime.compile(apply_views)

    @cache
    def stream_of(part: Part | None) -> Stream:
        return Stream(feed.store, replace(stream, part=part or stream.part))

    @cache
    def update_of(phase: str) -> Step:
        def update(inputs: Tensors) -> Tensors:
            images = augment(inputs["pixels"], inputs["views"])
            return method.update(phase, Batch(images, inputs["labels"], inputs))

        return runtime.capture(update)

    def host_batches() -> Iterator[Arrays]:
        for step in range(stream.steps):
            rng = generator(stream.fold.seed, "method", step)
            for turn in method.turns(step):
                batch = stream_of(turn.part)[turn.position] | method.draw(rng)
                if teacher_logits is not None and turn.part is None:
                    batch["teacher_logits"] = teacher_logits[turn.position]
                yield batch

    batches = feed(host_batches())
    for step in range(stream.steps):
        yield [update_of(turn.phase)(next(batches)) for turn in method.turns(step)]


def fit(
    method: Method[Any],
    feed: Feed,
    stream: StreamSpec,
    history: History,
    teacher_logits: NDArray[np.float32] | None = None,
) -> int:
    """Leave `method` in the state with the best source validation, and return that step."""
    validation = np.concatenate(feed.store.source_rows(stream.fold, "validation"))
    best_accuracy, best_step = -1.0, 0
    best_state: Tensors = {}
    progress, note = Progress("Training", stream.steps, "step"), ""
    for step, reports in enumerate(run_steps(method, feed, stream, teacher_logits), start=1):
        for reported in reports:
            history.add(reported)
        validate = step % method.task.train.eval_every == 0 or step == stream.steps
        if validate or step % STEPS_BETWEEN_CHECKS == 0:
            history.collect(step)
        if validate:
            val_acc = accuracy(predict(method, feed, validation))
            history.close_interval(step, val_acc)
            note = f"validation {val_acc:.1f}%"
            if val_acc > best_accuracy:
                best_accuracy, best_step = val_acc, step
                best_state.clear()  # Frees the last copy before the next is made.
                best_state = {name: value.clone() for name, value in method.state_dict().items()}
        progress.update(step, note)
    method.load_state_dict(best_state)
    return best_step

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
from readout_kd.train.resume import SavedState, State

STEPS_BETWEEN_CHECKS = 100


def run_steps(
    method: Method[Any],
    feed: Feed,
    stream: StreamSpec,
    teacher_logits: NDArray[np.float32] | None = None,
    start: int = 0,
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
        for step in range(start, stream.steps):
            rng = generator(stream.fold.seed, "method", step)
            for turn in method.turns(step):
                batch = stream_of(turn.part)[turn.position] | method.draw(rng)
                if teacher_logits is not None and turn.part is None:
                    batch["teacher_logits"] = teacher_logits[turn.position]
                yield batch

    batches = feed(host_batches())
    for step in range(start, stream.steps):
        yield [update_of(turn.phase)(next(batches)) for turn in method.turns(step)]


def fit(
    method: Method[Any],
    feed: Feed,
    stream: StreamSpec,
    state: State,
    saved: SavedState,
    teacher_logits: NDArray[np.float32] | None = None,
) -> None:
    """Train on from `state`, and leave `method` as it was at its best source validation."""
    validation = np.concatenate(feed.store.source_rows(stream.fold, "validation"))
    progress, note = Progress("Training", stream.steps, "step", state.step), ""
    for reports in run_steps(method, feed, stream, teacher_logits, state.step):
        state.step += 1
        state.history.add(reports)
        validate = state.step % method.task.train.eval_every == 0 or state.step == stream.steps
        save = saved.is_due
        if validate or save or state.step % STEPS_BETWEEN_CHECKS == 0:
            state.history.collect(state.step)
        if validate:
            val_acc = accuracy(predict(method, feed, validation))
            state.history.close_interval(state.step, val_acc)
            note = f"validation {val_acc:.1f}%"
            if val_acc > state.best_accuracy:
                state.best_accuracy, state.best_step = val_acc, state.step
                state.best_weights.clear()  # Frees the last copy before the next is made.
                state.best_weights = {k: v.clone() for k, v in method.state_dict().items()}
        if save:
            saved.save(state)
        progress.update(state.step, note)
    method.load_state_dict(state.best_weights)

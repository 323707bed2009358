"""The one training loop. It sees the source domains only."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from readout_kd.batches.augment import training_images
from readout_kd.batches.feed import Feed
from readout_kd.batches.stream import Arrays, Stream, generator
from readout_kd.methods.base import Batch, Method
from readout_kd.runtime import Step, Tensors
from readout_kd.spec.catalog import Part
from readout_kd.spec.settings import StreamSpec
from readout_kd.train.averaging import Average
from readout_kd.train.evaluate import accuracy, predict
from readout_kd.train.resume import SavedState, State
from readout_kd.train.schedule import Schedule
from readout_kd.util.progress import Progress

STEPS_BETWEEN_CHECKS = 100


def run_steps(
    method: Method[Any],
    feed: Feed,
    stream: StreamSpec,
    teacher: Arrays | None = None,
    start: int = 0,
) -> Iterator[list[Tensors]]:
    """Train, yielding after each step what its updates reported.

    `teacher` holds the teacher's outputs, by position in the stream.
    """
    runtime = feed.runtime
    augment = runtime.compile(training_images)

    @cache
    def stream_of(part: Part | None) -> Stream:
        return Stream(feed.store, replace(stream, part=part or stream.part))

    @cache
    def update_of(phase: str) -> Step:
        def update(inputs: Tensors) -> Tensors:
            return method.update(phase, Batch(augment(inputs), inputs["labels"], inputs))

        return runtime.capture(update)

    def host_batches() -> Iterator[Arrays]:
        for step in range(start, stream.steps):
            rng = generator(stream.fold.seed, "method", step)
            for turn in method.turns(step):
                batch = stream_of(turn.part)[turn.position] | method.draw(rng)
                if teacher and turn.part is None:
                    batch |= {f"teacher_{k}": kept[turn.position] for k, kept in teacher.items()}
                yield batch

    batches, schedule = feed(host_batches()), Schedule(method)
    for step in range(start, stream.steps):
        schedule.set_rates(step)
        yield [update_of(turn.phase)(next(batches)) for turn in method.turns(step)]


def fit(
    method: Method[Any],
    feed: Feed,
    stream: StreamSpec,
    state: State,
    saved: SavedState,
    teacher: Arrays | None = None,
) -> Arrays | None:
    """Train on from `state`, and leave `method` as it was at its best source validation.

    Returns that validation's predictions, unless an earlier attempt made them.
    """
    validation = np.concatenate(feed.store.source_rows(stream.fold, "validation"))
    progress, note = Progress("Training", stream.steps, "step", state.step), ""
    average, best = Average(method, state.averaged_weights), None
    for reports in run_steps(method, feed, stream, teacher, state.step):
        state.step += 1
        average.update(state.step)
        state.history.add(reports)
        validate = state.step % method.task.train.eval_every == 0 or state.step == stream.steps
        save = saved.is_due
        if validate or save or state.step % STEPS_BETWEEN_CHECKS == 0:
            state.history.collect(state.step)
        if validate:
            with average.swapped_in():
                predictions = predict(method, feed, validation)
                if (val_acc := accuracy(predictions)) > state.best_accuracy:
                    best, state.best_accuracy, state.best_step = predictions, val_acc, state.step
                    state.best_weights.clear()  # Frees the last copy before the next is made.
                    state.best_weights = {
                        name: value.to("cpu", copy=True)
                        for name, value in method.state_dict().items()
                    }
            state.history.close_interval(state.step, val_acc)
            note = f"validation {val_acc:.1f}%"
        if save:
            saved.save(state)
        progress.update(state.step, note)
    method.load_state_dict(state.best_weights)
    return best

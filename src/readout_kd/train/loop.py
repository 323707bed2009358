"""The one training loop. It sees the source domains only."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import NamedTuple

import numpy as np
from torch.optim.swa_utils import update_bn

from readout_kd.batches.augment import training_images
from readout_kd.batches.feed import Feed
from readout_kd.batches.stream import Arrays, Stream, generator
from readout_kd.errors import UserError
from readout_kd.methods.base import STEP, Batch, Extras, Method, Validation, moving_share
from readout_kd.runtime import Step, Tensors
from readout_kd.spec.declarations import Part
from readout_kd.spec.settings import StreamSpec
from readout_kd.train import guards
from readout_kd.train.averaging import Average
from readout_kd.train.evaluate import accuracy, cross_entropy, predict
from readout_kd.train.resume import SavedState, State
from readout_kd.train.schedule import Schedule
from readout_kd.train.tensorboard import event_log
from readout_kd.util.progress import Progress, log

STEPS_BETWEEN_CHECKS = 100
# The steady score is of the weights that this `train.average` would give at the last step.
STEADY_SPAN = 0.5
MAX_STATISTICS_BATCHES = 500


@dataclass
class Checkpoint:
    weights: Tensors
    # By split, so that none is predicted twice.
    predictions: dict[str, Arrays] = field(default_factory=dict)


class Checkpoints(NamedTuple):
    """Where two of these have the same weights, they are one object."""

    kept: Checkpoint
    steady: Checkpoint
    last: Checkpoint


def run_steps(
    method: Method,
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
            return method.update(phase, Batch(augment(inputs), inputs["labels"], Extras(inputs)))

        return runtime.capture(update)

    def host_batches() -> Iterator[Arrays]:
        for step in range(start, stream.steps):
            rng = generator(stream.fold.seed, "method", step)
            for turn in method.turns(step):
                batch = stream_of(turn.part)[turn.position] | method.draw(rng)
                batch[STEP] = np.array(step)
                if teacher and turn.part is None:
                    batch |= {f"teacher_{k}": kept[turn.position] for k, kept in teacher.items()}
                yield batch

    batches, schedule = feed(host_batches()), Schedule(method)
    for step in range(start, stream.steps):
        schedule.set_rates(step)
        yield [update_of(turn.phase)(next(batches)) for turn in method.turns(step)]


def fit(
    method: Method,
    feed: Feed,
    stream: StreamSpec,
    state: State,
    saved: SavedState,
    teacher: Arrays | None = None,
) -> Checkpoints:
    """Train on from `state` to the last step."""
    rows = feed.store.validation_rows(stream.fold, method.task.train.max_scored)
    progress, note = Progress("Training", stream.steps, "step", state.step), ""
    validated = Average(method, state.averaged_weights, method.average_share)
    steady = validated if _validates_steady_weights(method) else _steady_average(method, state)
    if state.step == 0:
        state.first_norms = guards.weight_norms(method)
    # Predictions on `rows` by step, of the best and the latest validation of this attempt.
    known: dict[int, Arrays] = {}
    with event_log(saved.path.parent, state.history.rows) as log_row:
        for reports in run_steps(method, feed, stream, teacher, state.step):
            state.step += 1
            method.after_step(state.step)
            for average in {validated, steady}:
                average.update(state.step)
            state.history.add(reports)
            validate = method.validates_after(state.step) or state.step == stream.steps
            save = saved.is_due
            if validate or save or state.step % STEPS_BETWEEN_CHECKS == 0:
                state.history.collect(state.step)
            if validate or state.step == 1:
                guards.require_optimizers(method)
            if validate:
                with validated.swapped_in():
                    known[state.step] = predict(method, feed, rows)
                    scores = _keep_if_best(method, state, known[state.step])
                known = {step: known[step] for step in known.keys() & {state.best_step, state.step}}
                _check_learning(method, state)
                method.after_validation(scores)
                log_row(state.history.close_interval(scores))
                note = f"validation {scores.accuracy:.1f}%"
            if save:
                saved.save(state)
            progress.update(state.step, note)
    guards.warn_of_idle_parameters(method)

    def checkpoint(weights: Tensors, step: int) -> Checkpoint:
        return Checkpoint(weights, {"val": known[step]} if step in known else {})

    best = checkpoint(state.best_weights, state.best_step)
    with validated.swapped_in():
        latest = best if state.best_step == state.step else checkpoint(_copied(method), state.step)
    last = Checkpoint(_copied(method)) if validated.live else latest
    averaged = latest if steady is validated else Checkpoint(last.weights | state.steady_weights)
    if (final := method.final_weights()) is not None:
        best, state.best_step = _final_checkpoint(method, feed, stream, final), state.step
    return Checkpoints(best, averaged, last)


def _validates_steady_weights(method: Method) -> bool:
    usual = type(method).average_share is Method.average_share
    return usual and method.task.train.average == STEADY_SPAN


def _steady_average(method: Method, state: State) -> Average:
    span = STEADY_SPAN * method.task.train.steps
    return Average(method, state.steady_weights, partial(moving_share, span=span))


def _copied(method: Method) -> Tensors:
    return {name: value.to("cpu", copy=True) for name, value in method.state_dict().items()}


def _keep_if_best(method: Method, state: State, predictions: Arrays) -> Validation:
    scores = Validation(state.step, accuracy(predictions), cross_entropy(predictions))
    score = float(method.checkpoint_score(scores))
    if math.isnan(score):
        raise UserError(f"The method's `checkpoint_score` is NaN at step {state.step}.")
    if not state.best_step or score > state.best_score:
        state.best_score, state.best_step = score, state.step
        state.best_weights = {}  # Frees the last copy before the next is made.
        state.best_weights = _copied(method)
    return scores


def _check_learning(method: Method, state: State) -> None:
    """Only the last step fails, since a method may train other parts first."""
    if not state.first_norms or guards.network_has_learned(method, state.first_norms):
        state.first_norms = []
    elif state.step == method.task.train.steps:
        raise UserError(guards.NO_GRADIENT)
    else:
        log.warning(guards.NO_GRADIENT)


def _final_checkpoint(method: Method, feed: Feed, stream: StreamSpec, final: Tensors) -> Checkpoint:
    network = method.network
    network.load_state_dict(network.state_dict() | final)
    if network.has_live_statistics:
        # They are the last step's, and don't fit these weights.
        count = min(MAX_STATISTICS_BATCHES, math.ceil(stream.steps / 10))
        batches = Stream(feed.store, stream)
        inputs = feed(batches[position] for position in range(stream.steps, stream.steps + count))
        with feed.runtime.eager():
            update_bn(map(training_images, inputs), network)
    return Checkpoint(_copied(method))

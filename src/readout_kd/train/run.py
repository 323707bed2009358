"""One run from start to finish: build, train, test once, and write the run's folder."""

import time
from contextlib import suppress
from dataclasses import asdict, replace
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import torch

from readout_kd.batches.feed import Feed
from readout_kd.batches.store import ImageStore
from readout_kd.batches.stream import Arrays
from readout_kd.batches.teacher_cache import TeacherCache
from readout_kd.errors import Diverged, UserError
from readout_kd.methods.base import Frozen, Method, Task, method_class
from readout_kd.networks.build import build_network
from readout_kd.networks.creation import create_model
from readout_kd.networks.weights import save_trained
from readout_kd.runtime import Runtime, with_fallbacks
from readout_kd.spec.catalog import BEST_DG
from readout_kd.spec.entries import entry_of, teacher_needs
from readout_kd.spec.frozen import FROZEN_RUN, as_fine_tuned
from readout_kd.spec.lineage import TrainedOn, lineage
from readout_kd.spec.records import HISTORY, MODEL, PREDICTIONS, RECORD, RunRecord
from readout_kd.spec.settings import RunSpec, Training
from readout_kd.train.evaluate import accuracy
from readout_kd.train.history import History
from readout_kd.train.loop import fit
from readout_kd.train.resume import SavedState, remove_saved_states
from readout_kd.train.scores import Scorer
from readout_kd.train.teacher_outputs import open_teacher
from readout_kd.util.files import atomic, digest, exclusive, file_digest, remove_drafts
from readout_kd.util.progress import log
from readout_kd.util.provenance import software


def build_method(
    spec: RunSpec,
    store: ImageStore,
    weights: Path | None,
    runtime: Runtime,
    teacher: Arrays | None = None,
    live_teacher: Frozen | None = None,
    head: Any = None,
) -> Method:
    # The network comes first, so that all methods of a seed start from the same one.
    torch.manual_seed(spec.fold.seed)
    classes = len(store.classes)
    model = create_model(spec.model, classes, spec.input_size, weights, spec.train.dropout)
    if head is not None:
        head.put_into(model)
    width = teacher["features"].shape[-1] if teacher and "features" in teacher else None
    if live_teacher is not None:
        width = live_teacher.module.feature_size
    task = Task(classes, len(store.sources(spec.fold)), spec.train, runtime, width, live_teacher)
    return method_class(spec.method)(build_network(spec, model, runtime), task, spec.options)


def train_run(
    spec: RunSpec,
    store: ImageStore,
    folder: Path,
    *,
    weights: Path | None = None,
    teacher: RunRecord | None = None,
    teacher_outputs: Path | None = None,
    teacher_model: Path | None = None,
    winner_train: Training | None = None,
    inputs: dict[str, str] | None = None,
    runtime: Runtime | None = None,
) -> RunRecord:
    """A run that diverges is recorded as failed, with no model and no scores.

    `teacher_outputs` and `teacher_model` are the files that `teacher_needs` asks for.
    `winner_train` is what `best_dg` trains with, if the winning entry overrides any of `train`.
    """
    started = time.monotonic()
    inputs = {"code": "", **(inputs or {}), "data": store.content}
    trained, outputs = spec, None
    trained_on = lineage(spec, store.sources(spec.fold), teacher.settings if teacher else None)
    needs = teacher_needs(spec.method, spec.options)
    if teacher is not None:
        inputs["teacher"] = teacher.files[MODEL]
        if spec.method == BEST_DG:
            winner, train = teacher.settings, winner_train or spec.train
            method, options = as_fine_tuned(winner.method, winner.options)
            trained = replace(spec, method=method, options=options, train=train)
            if train != spec.train:
                inputs["winner_train"] = digest(asdict(train))
        if teacher_outputs is not None and needs - {"network"}:
            outputs = TeacherCache(
                teacher_outputs, teacher, spec.stream, store.content, "features" in needs
            ).read()

    def attempt(runtime: Runtime) -> RunRecord:
        live = None
        if "network" in needs and teacher is not None and teacher_model is not None:
            live = Frozen(open_teacher(teacher, teacher_model, runtime))
        head = None
        if trained.train.probe_images:
            plain = replace(runtime, compiled=False)
            head = import_module(FROZEN_RUN).first_head(trained, store, inputs, plain)
        method = build_method(trained, store, weights, runtime, outputs, live, head)
        saved = SavedState(folder, digest([asdict(spec), inputs]), method)
        outcome, earlier_seconds = _train_and_save(
            trained, method, store, saved, outputs, trained_on
        )
        written = [folder / name for name in (HISTORY, PREDICTIONS, MODEL)]
        return RunRecord(
            settings=spec,
            inputs=inputs,
            files={path.name: file_digest(path) for path in written if path.exists()},
            seconds=round(earlier_seconds + time.monotonic() - started, 2),
            environment=runtime.describe() | software("torch", "timm", "numpy"),
            selected=teacher.settings.name if teacher else None,
            **outcome,
        )

    # A restarted workflow may submit a job again while its first copy still runs.
    with exclusive(folder):
        record = _finished_before(spec, inputs, folder)
        if record is None:
            record = with_fallbacks(attempt, _safe_for(trained, runtime or Runtime.detect(trained)))
            record.write(folder / RECORD)
        remove_saved_states(folder)
        remove_drafts(folder)
    return record


def _safe_for(spec: RunSpec, runtime: Runtime) -> Runtime:
    if not runtime.captured or entry_of(spec.method).replayable:
        return runtime
    log.info("Not capturing steps, since %s doesn't say `replayable = True`.", spec.method)
    return replace(runtime, captured=False)


def _finished_before(spec: RunSpec, inputs: dict[str, str], folder: Path) -> RunRecord | None:
    with suppress(FileNotFoundError, UserError):
        record = RunRecord.read(folder / RECORD)
        same = (record.settings, record.inputs) == (spec, inputs)
        if same and all(file_digest(folder / n) == found for n, found in record.files.items()):
            log.info("This run is already done, with the same settings and inputs.")
            return record
    return None


def _train_and_save(
    spec: RunSpec,
    method: Method,
    store: ImageStore,
    saved: SavedState,
    outputs: Arrays | None,
    trained_on: list[TrainedOn],
) -> tuple[dict[str, Any], float]:
    """The record's scores or failure, and the seconds that earlier attempts spent."""
    folder, feed, state = saved.path.parent, Feed(store, method.task.runtime), saved.load()
    scorer, outcome = Scorer(spec, method, feed), dict[str, Any]()
    try:
        checkpoints = fit(method, feed, spec.stream, state, saved, outputs)
        splits = scorer.kept_predictions(checkpoints)
        save_predictions(splits, state.history, folder / PREDICTIONS)
        save_trained(
            method.network.model,
            spec,
            store.classes,
            folder / MODEL,
            trained_on,
            value_ranges=store.value_ranges(spec.fold),
        )
        outcome |= {f"{split}_acc": accuracy(found) for split, found in splits.items()}
        outcome |= scorer.further_scores(checkpoints) | {"best_step": state.best_step}
        log.info(summary(spec, outcome), outcome)
    except Diverged as error:
        outcome = {"failure": f"Training diverged: {error}. Try a lower `lr`."}
        log.error("Error: %s", outcome["failure"])
        for name in (MODEL, PREDICTIONS):
            (folder / name).unlink(missing_ok=True)
    state.history.write(folder / HISTORY)
    if saved.seconds_saving:
        log.debug("Saving the state took %.2f s in all.", saved.seconds_saving)
    return outcome, state.seconds


def summary(spec: RunSpec, outcome: dict[str, Any]) -> str:
    if "test_acc" not in outcome:
        return "Validation (same domain) %(val_acc).1f%%."
    tested = "test split (same domain)" if spec.fold.held_out is None else "new domain"
    return f"Validation %(val_acc).1f%%, {tested} %(test_acc).1f%%."


def save_predictions(splits: dict[str, Arrays], history: History, path: Path) -> None:
    arrays = {
        f"{split}_{name}": _compact(name, values)
        for split, predictions in splits.items()
        for name, values in predictions.items()
    }
    with atomic(path) as draft:
        np.savez_compressed(draft, allow_pickle=False, **arrays | history.arrays())


def _compact(name: str, values: Any) -> Any:
    if values.dtype.kind == "i":
        return values.astype(np.min_scalar_type(values.max()))
    return values.clip(-6e4, 6e4).astype(np.float16) if name == "logits" else values

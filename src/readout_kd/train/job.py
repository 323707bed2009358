"""A training job: take the run from the store or train it, and show it in its documented folder."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any

from readout_kd.batches.store import ImageStore, read_description
from readout_kd.datasets.unlabelled import unlabelled_inputs
from readout_kd.errors import UserError
from readout_kd.runs import store
from readout_kd.runs.code import users_helpers
from readout_kd.runs.identity import initial_weights, known, run_inputs, why_outdated
from readout_kd.runs.imports import edited_since_read
from readout_kd.spec.catalog import BEST_DG
from readout_kd.spec.entries import entry_of, teacher_needs
from readout_kd.spec.frozen import FROZEN, FROZEN_RUN, as_fine_tuned
from readout_kd.spec.records import RECORD, SELECTION_FORMAT, RunRecord, selected_folder
from readout_kd.spec.settings import RunSpec
from readout_kd.train.teacher_check import require_useful_teacher
from readout_kd.util.files import exclusive, read_versioned
from readout_kd.util.names import slug
from readout_kd.util.progress import log
from readout_kd.util.startup import quick_imports


def run_job(arguments: dict[str, Any], folder: Path) -> None:
    """`arguments` are the planner's. What the run uses is found here, as it is at this moment."""
    spec, teacher, taught = RunSpec.from_dict(arguments["spec"]), None, {}
    if "selection" in arguments:
        teacher_folder = _teacher_folder(spec, Path(arguments["selection"]))
        teacher = RunRecord.read(teacher_folder / RECORD)
        taught = _from_teacher(arguments, spec, teacher, teacher_folder)
    images = open_images(arguments)
    preparation = read_description(Path(arguments["images"]))["preparation"]
    inputs = run_inputs(spec, images.content, preparation, teacher, taught.get("winner_train"))
    inputs |= unlabelled_inputs(spec)
    training = store.training_folder(spec, inputs)

    def stored() -> store.Run | None:
        for record, home in [] if arguments["force"] else store.stored_runs(spec.fold):
            if not why_outdated(record, spec, inputs, teacher) and record.is_whole(home):
                log.info("This run is already done, with the same settings and inputs.")
                return store.Run(record, home)
        return None

    # An equal run may be training: another experiment's, or one from before a restart.
    with store.training_lock(training):
        store.begin(folder, training)
        if (run := stored()) is None:
            if teacher and entry_of(spec.method).distils and arguments["check_teacher"]:
                require_useful_teacher(teacher_folder, images)
            if spec.method not in FROZEN:
                taught |= {"weights": initial_weights(spec), "teacher": teacher}
            train_run = _import_training(spec, teacher)
            record = train_run(spec, images, training, inputs=known(inputs), **taught)
            run = store.Run(record, training)
        selected = teacher.settings.name if teacher else None
        labelled = replace(run.record, settings=spec, selected=selected)
        store.finish(store.Run(labelled, run.folder), inputs, folder, training)


def open_images(arguments: dict[str, Any]) -> ImageStore:
    """All at one moment, in case another experiment decodes changed files."""
    folder = Path(arguments["store"])
    with exclusive(folder.parent):
        images = ImageStore(folder)
        _ = images.images
    if images.content != read_description(Path(arguments["images"]))["content"]:
        raise UserError("The dataset changed while the workflow was running. Run it again.")
    return images


def _teacher_folder(spec: RunSpec, selection: Path) -> Path:
    followed = spec.method == BEST_DG and read_versioned(selection, SELECTION_FORMAT).get(BEST_DG)
    return selection.parent / slug(followed) if followed else selected_folder(selection)


def _from_teacher(
    arguments: dict[str, Any], spec: RunSpec, teacher: RunRecord, folder: Path
) -> dict[str, Any]:
    taught: dict[str, Any] = {}
    if "teacher_outputs" in arguments:
        taught["teacher_outputs"] = Path(arguments["teacher_outputs"])
    if "network" in teacher_needs(spec.method, spec.options):
        taught["teacher_model"] = teacher.verified_model(folder)
    if train := arguments.get("winner_train", {}).get(teacher.settings.label):
        taught["winner_train"] = RunSpec.from_dict(arguments["spec"] | {"train": train}).train
    return taught


def _import_training(spec: RunSpec, teacher: RunRecord | None) -> Callable[..., RunRecord]:
    """Only now, between two readings of the files: the code that runs is then the code recorded."""
    followed = teacher.settings if teacher and spec.method == BEST_DG else spec
    method, _ = as_fine_tuned(followed.method, followed.options)
    with quick_imports():
        from readout_kd.methods.base import method_class
        from readout_kd.train.run import train_run

        method_class(method)
        for helper in users_helpers(method):
            with suppress(ImportError):  # The method's file may not need it.
                import_module(helper)
        taught_by_frozen = teacher and teacher.settings.method in FROZEN
        if spec.method in FROZEN or spec.train.probe_images or taught_by_frozen:
            frozen = import_module(FROZEN_RUN)
    if edited := edited_since_read():
        raise UserError(f"{edited[0]} was edited just as this job started. Run again.")
    return frozen.frozen_run if spec.method in FROZEN else train_run

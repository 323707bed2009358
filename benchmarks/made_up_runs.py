"""Finished runs that the planner takes for real ones, in the working folder, with no training."""

from pathlib import Path
from typing import Any

from readout_kd.config.experiment import read_experiment
from readout_kd.plan.arrange import arrange
from readout_kd.plan.jobs import Jobs
from readout_kd.plan.selection import select_teacher
from readout_kd.runs import store
from readout_kd.runs.identity import Inputs, known
from readout_kd.spec.records import HISTORY, MODEL, PREDICTIONS, RECORD, RunRecord
from readout_kd.spec.settings import RunSpec
from readout_kd.util.files import digest, file_digest


def planned(config: dict[str, Any]) -> Jobs:
    return Jobs(read_experiment(config))


def finish(config: dict[str, Any]) -> None:
    """Does what the workflow does, with the jobs' own steps for storing and showing."""
    for role in ("teacher", "student"):
        jobs = planned(config)
        to_do = jobs.for_runs
        arrange(jobs.status)
        for spec in jobs.plan.runs:
            if spec.role == role and spec not in jobs.status.records:
                _make_up(spec, jobs.status.inputs(spec), jobs.plan.folder(spec))
        for path, job in to_do.items():
            if path.name == "selected.json":
                keep = jobs.experiment.resources.keep_unselected
                select_teacher(job.inputs["teachers"], path, keep)


def _make_up(spec: RunSpec, inputs: Inputs, folder: Path) -> None:
    store.begin(folder, training := store.training_folder(spec, inputs))
    for name in (HISTORY, PREDICTIONS, MODEL):
        (training / name).write_text(f"{name} {spec} {inputs}")
    files = {name: file_digest(training / name) for name in (HISTORY, PREDICTIONS, MODEL)}
    score = int(digest(spec.label), 16) % 100
    record = RunRecord(spec, known(inputs), files, 1.0, {"commit": None}, None, score, score)
    record.write(training / RECORD)
    store.finish(store.Run(record, training), inputs, folder, training)

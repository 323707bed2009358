"""The jobs that make what people take away: the report and the exports."""

from pathlib import Path

from readout_kd.plan.grid import config_record, teacher_fold_of
from readout_kd.plan.jobs import Job, Jobs
from readout_kd.runs.exports import exported_model
from readout_kd.spec.entries import entry_of
from readout_kd.spec.model_files import CONFIG
from readout_kd.spec.records import MODEL, best_by_validation

REPORT = "report.html"


def report_jobs(jobs: Jobs) -> dict[Path, Job]:
    plan, path = jobs.plan, jobs.root / REPORT
    inputs = {
        "teachers": [jobs.record(spec) for spec in plan.runs if spec.role == "teacher"],
        "students": [jobs.record(spec) for spec in plan.runs if spec.role == "student"],
        "selection": [plan.selection(teacher_fold) for teacher_fold in plan.candidates],
        "images": [data.description for data in jobs.datasets.values()],
    }
    noted, config = config_record(jobs.experiment)
    read = [file for files in inputs.values() for file in files]
    is_current = (
        not (jobs.for_data or jobs.for_runs or jobs.forced("report", path))
        and all(run.folder == plan.folder(spec) for spec, run in jobs.status.runs.items())
        and all(file.exists() for file in (path, noted))
        and noted.read_text() == config
        and max(file.stat().st_mtime_ns for file in read) <= path.stat().st_mtime_ns
    )
    return {} if is_current else {path: Job(inputs)}


def exports_wanted(jobs: Jobs) -> list[Path]:
    """The folders of the final models, or of every student if there are none."""
    return [
        folder
        for folder, trials in jobs.plan.exports.items()
        if trials[0].fold.held_out is None or not jobs.experiment.final
    ]


def export_jobs(jobs: Jobs) -> dict[Path, Job]:
    found = {}
    for folder, trials in jobs.plan.exports.items():
        records, force = (
            list(map(jobs.record, trials)),
            jobs.forced("export_model", folder / CONFIG),
        )
        if not force and not any(path in jobs.for_runs for path in records):
            best = best_by_validation(jobs.status.records[spec] for spec in trials)
            if best and best.files[MODEL] == exported_model(folder):
                continue
        # The licences of the weights that went into an export bear on it.
        distils = entry_of(trials[0].method).distils
        candidates = jobs.plan.candidates[teacher_fold_of(trials[0])] if distils else []
        arguments = {
            "trials": list(map(str, records)),
            "teachers": {s.name: {"model": s.model, "weights": s.weights} for s in candidates},
            "force": force,
        }
        found[folder / CONFIG] = Job({"students": records}, arguments)
    return found

"""The jobs that make what people take away: the report and the exports."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from readout_kd.plan.grid import Plan, TeacherFold, config_record
from readout_kd.plan.jobs import Job, Jobs
from readout_kd.runs.exports import exported
from readout_kd.runs.live import JOBS
from readout_kd.spec.model_files import CONFIG
from readout_kd.spec.records import MODEL, PREDICTIONS, RunRecord, best_by_validation
from readout_kd.spec.settings import RunSpec
from readout_kd.util.files import digest

REPORT = "report.html"
SUMMARY = "summary/result.txt"


def report_jobs(jobs: Jobs) -> dict[Path, Job]:
    plan, path = jobs.plan, jobs.root / REPORT
    inputs = {
        "teachers": [jobs.record(spec) for spec in plan.runs if spec.role == "teacher"],
        "students": [jobs.record(spec) for spec in plan.runs if spec.role == "student"],
        "selection": [plan.selection(teacher_fold) for teacher_fold in plan.candidates],
        "images": [data.description for data in jobs.datasets.values()],
        "export": _exports_to_report(jobs),
    }
    noted, config = config_record(jobs.experiment)
    read = [file for files in inputs.values() for file in files]
    is_current = (
        not (jobs.for_data or jobs.for_runs or jobs.forced("report", path))
        and not (inputs["export"] and export_jobs(jobs).keys() & inputs["export"])
        and all(run.folder == plan.folder(spec) for spec, run in jobs.status.runs.items())
        and all(file.exists() for file in (path, noted, jobs.root / SUMMARY))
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


def export_basis(plan: Plan, records: Mapping[RunSpec, RunRecord], folder: Path) -> str:
    """A final model is chosen and calibrated by other runs' predictions, so it follows them."""
    if (fold := plan.exports[folder][0].fold).held_out is not None:
        return "int8" if plan.experiment.int8 else ""
    found = (records.get(spec) for spec in _runs_on(plan, fold.dataset))
    return digest([plan.experiment.int8, [run and run.files.get(PREDICTIONS) for run in found]])


def export_jobs(jobs: Jobs) -> dict[Path, Job]:
    plan, found = jobs.plan, {}
    for folder, specs in plan.exports.items():
        fold, force = specs[0].fold, jobs.forced("export_model", folder / CONFIG)
        is_final, data = fold.held_out is None, jobs.datasets[fold.dataset]
        read = _runs_on(plan, fold.dataset) if is_final else specs
        if not force and not any(jobs.record(spec) in jobs.for_runs for spec in read):
            runs = [jobs.status.records[spec] for spec in specs]
            best = best_by_validation(runs)
            # Which of a final model's candidates was chosen follows from the basis.
            models = [run.files.get(MODEL) for run in (runs if is_final else [best]) if run]
            basis = export_basis(plan, jobs.status.records, folder)
            if exported(folder) in [(model, basis) for model in models]:
                continue
        # The licences of the weights that went into an export bear on it.
        teachers = {
            teacher: {s.name: {"model": s.model, "weights": s.weights} for s in candidates}
            for (own, teacher), candidates in plan.candidates.items()
            if own == fold
        }
        arguments: dict[str, Any] = {
            "trials": [str(jobs.record(spec)) for spec in specs],
            "teachers": teachers,
            "int8": jobs.experiment.int8,
            "store": str(data.store),
            "images": str(data.description),
            "force": force,
        }
        inputs = {
            f"{role}s": [jobs.record(spec) for spec in read if spec.role == role]
            for role in ("teacher", "student")
        }
        if is_final:
            place = folder.relative_to(plan.root / "export")
            choice = plan.root / JOBS / "chosen" / place / "choice.json"
            selections = {name: plan.selection(TeacherFold(fold, name)) for name in teachers}
            inputs |= {"selection": [*selections.values()], "images": [data.description]}
            found[choice] = Job(inputs, {"folder": str(folder)})
            inputs = {"choice": [choice]}
            arguments["choice"] = str(choice)
            arguments["selections"] = {name: str(path) for name, path in selections.items()}
        elif jobs.experiment.int8:
            inputs["images"] = [data.description]
        found[folder / CONFIG] = Job(inputs, arguments)
    return found


def _runs_on(plan: Plan, dataset: str) -> list[RunSpec]:
    return [spec for spec in plan.runs if spec.fold.dataset == dataset]


def _exports_to_report(jobs: Jobs) -> list[Path]:
    """The report gives their latency. It doesn't wait for one that has no model to export."""
    records = jobs.status.records
    return [
        folder / CONFIG
        for folder in (exports_wanted(jobs) if jobs.experiment.final else [])
        if any(s not in records or not records[s].failure for s in jobs.plan.exports[folder])
    ]

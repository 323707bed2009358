"""What each of the workflow's jobs needs, and whether its result is still good.

Snakemake goes by timestamps, so it would retrain after a fresh clone and miss an edit to a method.
Here a result is good if it records the settings, images, code and teacher that apply now.
"""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from readout_kd.batches.store import DESCRIPTION
from readout_kd.batches.teacher_cache import TeacherCache
from readout_kd.config.experiment import Experiment
from readout_kd.config.model_check import check_models, weights_file
from readout_kd.errors import UserError
from readout_kd.plan.datasets import RECEIPT, DatasetStatus
from readout_kd.plan.grid import Plan, teacher_fold_of
from readout_kd.plan.selection import selection_is_current
from readout_kd.plan.status import Status
from readout_kd.plan.work import Work
from readout_kd.spec.catalog import matches_features
from readout_kd.spec.code import method_digest
from readout_kd.spec.entries import entry_of
from readout_kd.spec.paths import WEIGHTS
from readout_kd.spec.records import FINISHED, MODEL, RECORD, RunRecord, best_by_validation
from readout_kd.spec.settings import PRETRAINED, RunSpec
from readout_kd.util.files import file_digest
from readout_kd.util.names import suggest


@dataclass(frozen=True)
class Job:
    # Whether the output on disk is the one that the job would write now.
    current: bool
    inputs: dict[str, list[Path]] = field(default_factory=dict)
    arguments: dict[str, Any] = field(default_factory=dict)
    work: Work | None = None
    priority: int = 0


class Jobs:
    """Nothing is read until it is asked for: `snakemake figures` needs no dataset."""

    def __init__(self, experiment: Experiment, survey: bool = True) -> None:
        """A cluster job plans again for itself, and has no need to `survey` the other runs."""
        self.experiment = experiment
        self._surveys = survey
        self.datasets = {
            entry.name: DatasetStatus(experiment, entry) for entry in experiment.datasets
        }

    @cached_property
    def plan(self) -> Plan:
        check_models(self.experiment)
        return Plan(self.experiment, {name: data.domains for name, data in self.datasets.items()})

    def __getitem__(self, output: str | Path) -> Job:
        output = Path(output)
        return self._data_jobs.get(output) or self._training_jobs[output]

    def is_current(self, path: Path) -> bool:
        job = self._data_jobs.get(path)
        if job is None and path.is_relative_to("results"):
            job = self._training_jobs.get(path)
        return path.exists() and (job is None or job.current)

    def forget(self, outputs: Iterable[str]) -> None:
        """Make these jobs train again, though they have a good result."""
        for output in map(Path, outputs):
            if output.name == RECORD:
                output.with_name(FINISHED).unlink(missing_ok=True)

    def records(self) -> list[Path]:
        return [self.plan.folder(spec) / RECORD for spec in self.plan.runs]

    def exports(self) -> list[Path]:
        """Those of the final models, or of every student if there are none."""
        return [
            folder
            for folder, trials in self.plan.exports.items()
            if trials[0].fold.held_out is None or not self.experiment.final
        ]

    def exported_runs(self, folder: Path) -> list[Path]:
        return [self.plan.folder(spec) / RECORD for spec in self._trials(folder)]

    def origins(self, folder: Path) -> dict[str, dict[str, str]]:
        """The models whose weights went into an export, since their licences bear on it."""
        student = self._trials(folder)[0]
        runs = {"student": student}
        if entry_of(student.method).distils:
            runs["teacher"] = self.plan.candidates[teacher_fold_of(student)][0]
        return {role: {"model": s.model, "weights": s.weights} for role, s in runs.items()}

    def _trials(self, export: Path) -> list[RunSpec]:
        if export not in self.plan.exports:
            advice = suggest(str(export), map(str, self.plan.exports))
            raise UserError(f"This config has no student to export to {export}. {advice}")
        return self.plan.exports[export]

    def selections(self) -> list[Path]:
        return [self.plan.selection(teacher_fold) for teacher_fold in self.plan.candidates]

    def descriptions(self) -> list[Path]:
        return [data.published for data in self.datasets.values()]

    @cached_property
    def _data_jobs(self) -> dict[Path, Job]:
        jobs = {}
        for name, data in self.datasets.items():
            _ = data.domains  # A bad layout stops the workflow here, before any job.
            stored, fetched = data.store / DESCRIPTION, {}
            if data.dataset.path is None:
                fetched = {"download": [data.path / RECEIPT]}
                jobs[data.path / RECEIPT] = Job(data.is_downloaded)
            arguments = {"name": name, "path": str(data.path), "stamp": data.stamp}
            jobs[stored] = Job(
                data.store_is_current, fetched, arguments, self._work("prepare", name)
            )
            augment = {"augment": asdict(self.experiment.training(name).augment)}
            jobs[data.published] = Job(data.is_published(augment), {"store": [stored]}, augment)
        return jobs

    @cached_property
    def _training_jobs(self) -> dict[Path, Job]:
        plan = self.plan
        good = self._good_records() if self._surveys else {}
        # Finishing one fold before the next keeps few teachers' weights and outputs on disk.
        folds = dict.fromkeys(spec.fold for spec in plan.runs)
        priority = {fold: len(folds) - index for index, fold in enumerate(folds)}
        jobs, winners = {}, {}
        for teacher_fold, candidates in plan.candidates.items():
            records = [good[spec] for spec in candidates if spec in good]
            if len(records) == len(candidates) and (winner := best_by_validation(records)):
                winners[teacher_fold] = winner
            path = plan.selection(teacher_fold)
            jobs[path] = Job(
                teacher_fold in winners and selection_is_current(records, path),
                {"candidates": [plan.folder(spec) / RECORD for spec in candidates]},
                priority=len(folds) + 1,
            )
        # Students with one stream share a file, which has features if any of them needs those.
        with_features = {plan.teacher_outputs(s) for s in plan.runs if matches_features(s.options)}
        for spec in plan.runs:
            taught = spec.role == "student" and spec.teacher is not None
            current = spec in good and (not taught or teacher_fold_of(spec) in winners)
            job = self._run_job(spec, current, priority[spec.fold])
            jobs[plan.folder(spec) / RECORD] = job
            for path in job.inputs.get("teacher_outputs", []):
                if path not in jobs:
                    teacher = winners.get(teacher_fold_of(spec))
                    jobs[path] = self._outputs_job(spec, job, teacher, path in with_features)
        return jobs

    def _run_job(self, spec: RunSpec, current: bool, priority: int) -> Job:
        inputs = {"store": [self.datasets[spec.fold.dataset].store / DESCRIPTION]}
        weights = weights_file(spec.weights)
        if spec.weights == PRETRAINED:
            inputs["weights"] = [weights := WEIGHTS / f"{spec.model}.safetensors"]
        if spec.role == "student" and spec.teacher:
            inputs["selection"] = [self.plan.selection(teacher_fold_of(spec))]
        if entry_of(spec.method).distils:
            inputs["teacher_outputs"] = [self.plan.teacher_outputs(spec)]
        arguments = {
            "spec": asdict(spec),
            "weights": str(weights or ""),
            "fingerprints": self._fingerprints(spec),
        }
        work = self._work("train", spec.fold.dataset, spec, matches_features(spec.options))
        return Job(current, inputs, arguments, work, priority)

    def _work(
        self, kind: Any, dataset: str, spec: RunSpec | None = None, features: bool = False
    ) -> Work:
        data = self.datasets[dataset]
        sources = len(set(data.domains) - {spec.fold.held_out}) if spec else 0
        return Work(kind, *data.size, self.experiment.image_size, spec, sources, features)

    def remaining_work(self) -> list[Work]:
        jobs = [*self._data_jobs.values(), *self._training_jobs.values()]
        return [job.work for job in jobs if job.work and not job.current]

    def _outputs_job(
        self, student: RunSpec, job: Job, teacher: RunRecord | None, features: bool
    ) -> Job:
        (path,), data = job.inputs["teacher_outputs"], self.datasets[student.fold.dataset]
        return Job(
            teacher is not None
            and TeacherCache(path, teacher, student.stream, data.content, features).is_stored(),
            {name: job.inputs[name] for name in ("store", "selection")},
            {"stream": asdict(student.stream), "features": features},
            self._work(
                "teacher_outputs",
                student.fold.dataset,
                replace(self.plan.candidates[teacher_fold_of(student)][0], train=student.train),
                features,
            ),
            job.priority,
        )

    def _good_records(self) -> dict[RunSpec, RunRecord]:
        """Selection deletes the losers' weights, so a loser that may now win is trained again."""
        plan = self.plan
        survey = Status(plan, self._objection)
        good = dict(survey.records)

        def lacks_weights(spec: RunSpec) -> bool:
            return not (plan.folder(spec) / MODEL).exists()

        for teacher_fold, candidates in plan.candidates.items():
            leader = survey.winner(teacher_fold)
            if leader is None or not lacks_weights(leader.settings):
                continue
            present = [good[spec] for spec in candidates if spec in good]
            # If even the winner's are gone, these are copied results, and may not repeat here.
            copied = selection_is_current(present, plan.selection(teacher_fold))
            for spec in filter(lacks_weights, candidates) if copied else [leader.settings]:
                good.pop(spec, None)
        return good

    def _fingerprints(self, spec: RunSpec) -> dict[str, str]:
        # `best_dg` is redone whenever its teacher is, which covers its algorithm's code.
        fingerprints = {"code": method_digest(spec.method)}
        if file := weights_file(spec.weights):
            fingerprints["weights"] = _weights_digest(file)
        return fingerprints

    def _objection(self, record: RunRecord) -> str | None:
        spec = record.settings
        expected = self._fingerprints(spec) | {"data": self.datasets[spec.fold.dataset].content}
        for name, value in expected.items():
            if record.inputs.get(name) != value:
                return f"its {name} changed"
        folder = self.plan.folder(spec)
        if spec.role == "student" and not record.failure and not (folder / MODEL).exists():
            return "its model is missing"
        return "its files are damaged" if record.damaged_files(folder) else None


_weights_digest = cache(file_digest)

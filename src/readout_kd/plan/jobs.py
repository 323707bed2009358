"""The jobs that a config still needs. Whatever is current has no job."""

from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from readout_kd.batches.teacher_cache import TeacherCache
from readout_kd.config.experiment import Experiment
from readout_kd.config.model_check import check_models
from readout_kd.datasets.unlabelled import unlabelled_files
from readout_kd.plan.best_dg import winner_train
from readout_kd.plan.datasets import DatasetStatus
from readout_kd.plan.frozen import check_classes
from readout_kd.plan.grid import Plan, results_folder, teacher_fold_of
from readout_kd.plan.selection import selection_is_current
from readout_kd.plan.status import Status
from readout_kd.plan.work import Work
from readout_kd.runs.identity import initial_weights
from readout_kd.runs.live import JOBS
from readout_kd.spec.catalog import BEST_DG
from readout_kd.spec.entries import takes_unlabelled, teacher_needs
from readout_kd.spec.frozen import AS_IS, FROZEN
from readout_kd.spec.lineage import refuse_leaks
from readout_kd.spec.model_sizes import ModelSizes
from readout_kd.spec.records import MODEL, RECORD
from readout_kd.spec.settings import PRETRAINED, RunSpec
from readout_kd.util.names import slug


@dataclass(frozen=True)
class Job:
    # By name, the other jobs' outputs that it reads.
    inputs: dict[str, list[Path]] = field(default_factory=dict)
    arguments: dict[str, Any] = field(default_factory=dict)
    work: Work | None = None
    priority: int = 0


class Jobs:
    """Each is under its output's path. Nothing is read until it is asked for."""

    def __init__(
        self, experiment: Experiment, forced: Callable[[str, Path], bool] = lambda *_: False
    ) -> None:
        """`forced` says, of a rule and its output, whether the user asked to have it redone."""
        self.experiment, self.forced = experiment, forced
        self.root = results_folder(experiment)
        self.datasets = {data.name: DatasetStatus(experiment, data) for data in experiment.datasets}

    @cached_property
    def _sizes(self) -> ModelSizes:
        return check_models(self.experiment)

    @cached_property
    def plan(self) -> Plan:
        _ = self._sizes  # A model that can't be built stops the workflow here, before any job.
        domains = {name: data.domains for name, data in self.datasets.items()}
        splits = {name: data.splits for name, data in self.datasets.items()}
        plan = Plan(self.experiment, domains, splits)
        refuse_leaks(plan.runs, domains)
        check_classes(plan.runs, self.datasets)
        for spec in plan.runs:
            if takes_unlabelled(spec.method):
                unlabelled_files(spec.options)
        return plan

    @cached_property
    def status(self) -> Status:
        plan = self.plan
        forced = {s for s in plan.runs if self.forced(f"train_{s.role}", self.record(s))}
        return Status(plan, lambda name: self.datasets[name].content, forced=forced)

    def record(self, spec: RunSpec) -> Path:
        return self.plan.folder(spec) / RECORD

    def remaining_work(self) -> list[Work]:
        return [job.work for job in (self.for_data | self.for_runs).values() if job.work]

    @cached_property
    def for_data(self) -> dict[Path, Job]:
        jobs = {}
        for name, data in self.datasets.items():
            _ = data.domains  # A bad layout stops the workflow here, before any job.
            # Shared files are no job's output, since Snakemake deletes those as a job starts.
            download = self.root / JOBS / "downloaded" / slug(name)
            if data.needs_download:
                jobs[download] = Job()
            if (force := self.forced("prepare", data.description)) or not data.is_prepared:
                work = self._work("prepare", name)
                jobs[data.description] = Job(
                    {"download": [download]},
                    {"name": name, "force": force},
                    work if force or not data.is_decoded else replace(work, images=0),
                )
        return jobs

    @cached_property
    def for_runs(self) -> dict[Path, Job]:
        plan, jobs = self.plan, {}
        to_train = dict.fromkeys(self._teachers_to_train())
        # Finishing one fold before the next keeps few teachers' outputs on disk.
        # A final model has the most to train on, so it mustn't be left to run alone at the end.
        folds = sorted(dict.fromkeys(s.fold for s in plan.runs), key=lambda f: bool(f.held_out))
        priority = {fold: len(folds) - index for index, fold in enumerate(folds)}
        for teacher_fold, candidates in plan.candidates.items():
            path, records = plan.selection(teacher_fold), self.status.records
            undecided = any(spec in to_train for spec in candidates)
            if undecided or not selection_is_current((records[s] for s in candidates), path):
                paths = [self.record(spec) for spec in candidates]
                arguments = {"candidates": list(map(str, paths))}
                jobs[path] = Job({"teachers": paths}, arguments, priority=len(folds) + 1)
        undecided_folds = {teacher_fold_of(spec) for spec in to_train}
        for spec in plan.runs:
            waits = spec.teacher is not None and teacher_fold_of(spec) in undecided_folds
            if spec.role == "student" and (waits or not self._is_done(spec)):
                to_train[spec] = None
        # Students with one stream share a file, which has features if any of them needs those.
        with_features = {plan.teacher_outputs(s) for s in to_train if "features" in _needs(s)}
        for spec in to_train:
            job = jobs[self.record(spec)] = self._training(spec, priority[spec.fold])
            for path in job.inputs["weights"]:
                jobs[path] = Job(arguments={"model": spec.model})
            for path in job.inputs["teacher_outputs"]:
                features, decided = (
                    path in with_features,
                    teacher_fold_of(spec) not in undecided_folds,
                )
                if path not in jobs and not (decided and self._is_cached(spec, path, features)):
                    jobs[path] = self._teacher_outputs(spec, job, features)
        return jobs

    def _is_done(self, spec: RunSpec) -> bool:
        status = self.status
        if spec not in status.records or spec in status.damaged:
            return False
        needs_model = spec.role == "student" and not status.records[spec].failure
        return not needs_model or (status.folder(spec) / MODEL).exists()

    def _teachers_to_train(self) -> list[RunSpec]:
        """Those with no result, and a winner whose weights are gone."""
        status, found = self.status, []
        for teacher_fold, candidates in self.plan.candidates.items():
            found += [spec for spec in candidates if not self._is_done(spec)]
            leader = status.winner(teacher_fold)
            if leader is None or status.find_model(leader.settings):
                continue
            finished = [spec for spec in candidates if spec in status.records]
            records = (status.records[spec] for spec in finished)
            # If it was selected as it is, these are copied results, and may not repeat here.
            copied = selection_is_current(records, self.plan.selection(teacher_fold))
            found += (
                [s for s in finished if not status.find_model(s)] if copied else [leader.settings]
            )
        return found

    def _training(self, spec: RunSpec, priority: int) -> Job:
        data, weights = self.datasets[spec.fold.dataset], initial_weights(spec)
        to_fetch = spec.weights == PRETRAINED and weights and not weights.exists()
        taught = spec.role == "student" and spec.teacher
        inputs = {
            "images": [data.description],
            "weights": [self.root / JOBS / "fetched" / slug(spec.model)] if to_fetch else [],
            "selection": [self.plan.selection(teacher_fold_of(spec))] if taught else [],
            "teacher_outputs": (
                [self.plan.teacher_outputs(spec)] if _needs(spec) & {"logits", "features"} else []
            ),
        }
        arguments = {
            "spec": asdict(spec),
            "store": str(data.store),
            "force": self.forced(f"train_{spec.role}", self.record(spec)),
            "check_teacher": self.experiment.checks_teachers,
            **{name: str(paths[0]) for name, paths in inputs.items() if paths},
        }
        if spec.method == BEST_DG:
            arguments["winner_train"] = {
                winner.label: asdict(winner_train(self.experiment, spec, winner))
                for winner in self.plan.candidates[teacher_fold_of(spec)]
                if not winner.trial
            }
        work = self._work("train", spec.fold.dataset, spec, "features" in _needs(spec))
        if spec.method in FROZEN:
            work = replace(work, shared_by=self._frozen_runs[_embedding(spec)] or 1)
        return Job(inputs, arguments, work, priority)

    @cached_property
    def _frozen_runs(self) -> Counter[Hashable]:
        left = (s for s in self.plan.runs if s.method in FROZEN and not self._is_done(s))
        return Counter(map(_embedding, left))

    def _is_cached(self, student: RunSpec, path: Path, features: bool) -> bool:
        teacher, data = self.status.winner(teacher_fold_of(student)), self.datasets
        if teacher is None or not path.exists():
            return False
        content = data[student.fold.dataset].content
        return TeacherCache(path, teacher, student.stream, content, features).is_stored()

    def _teacher_outputs(self, student: RunSpec, training: Job, features: bool) -> Job:
        # Any candidate may win, so this allows for the largest.
        sizes, candidates = self._sizes, self.plan.candidates[teacher_fold_of(student)]
        largest = max(candidates, key=lambda spec: sizes[spec.model, spec.input_size].multiply_adds)
        teacher = replace(largest, train=student.train)
        shared = ("store", "images", "selection", "check_teacher")
        return Job(
            {name: training.inputs[name] for name in ("images", "selection")},
            {name: training.arguments[name] for name in shared}
            | {"stream": asdict(student.stream), "features": features},
            self._work("teacher_outputs", student.fold.dataset, teacher, features),
            training.priority,
        )

    def _work(
        self, kind: Any, dataset: str, spec: RunSpec | None = None, features: bool = False
    ) -> Work:
        data = self.datasets[dataset]
        sources = len(spec.fold.source_domains(data.domains)) if spec else 0
        return Work(kind, *data.size, self.experiment.image_size, spec, sources, features)


def _embedding(spec: RunSpec) -> Hashable:
    return spec.fold.dataset, spec.model, spec.weights, spec.input_size, spec.method == AS_IS


def _needs(spec: RunSpec) -> frozenset[str]:
    return teacher_needs(spec.method, spec.options)

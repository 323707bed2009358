"""Every run that a config asks for, and where its files go."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Literal, NamedTuple

from readout_kd.config.experiment import Experiment
from readout_kd.config.methods import Variant
from readout_kd.config.models import Model
from readout_kd.errors import UserError
from readout_kd.plan.search import draw_trial
from readout_kd.spec.entries import entry_of, needs_teacher
from readout_kd.spec.settings import Fold, RunSpec
from readout_kd.util.files import digest
from readout_kd.util.names import find_name, slug, suggest

SELECTED = "selected.json"
# In place of a held-out domain's folder. No slug starts with an underscore.
ALL_DOMAINS = "_all"


class TeacherFold(NamedTuple):
    """The runs of one teacher model on one fold, of which selection keeps one."""

    fold: Fold
    teacher: str


def teacher_fold_of(spec: RunSpec) -> TeacherFold:
    assert spec.teacher is not None
    return TeacherFold(spec.fold, spec.teacher)


def results_folder(experiment: Experiment) -> Path:
    ordinary = re.fullmatch(r"\w[\w .+-]{0,59}(?<![ .])", experiment.name)
    return Path("results", experiment.name if ordinary else slug(experiment.name))


def description_path(experiment: Experiment, dataset: str) -> Path:
    return results_folder(experiment) / "data" / f"{slug(dataset)}.json"


def config_record(experiment: Experiment) -> tuple[Path, str]:
    """Where the report notes the config that it was made for, and what it would note now."""
    text = json.dumps(
        experiment.model_dump(mode="json", exclude={"resources"}), indent=1, sort_keys=True
    )
    return results_folder(experiment) / "summary/config.json", text + "\n"


class Plan:
    def __init__(self, experiment: Experiment, domains: Mapping[str, list[str]]) -> None:
        """`domains` has each dataset's domains. A dataset that it lacks is left out."""
        self.experiment = experiment
        self.root = results_folder(experiment)
        self.held_out = _held_out(experiment, domains)
        self.runs = [spec for fold in self._folds() for spec in self._runs_of(fold)]
        self.candidates: dict[TeacherFold, list[RunSpec]] = defaultdict(list)
        for spec in self.runs:
            if spec.role == "teacher":
                self.candidates[teacher_fold_of(spec)].append(spec)
        _check_sources(self.runs, domains)

    def folder(self, spec: RunSpec) -> Path:
        if spec.role == "teacher":
            return self._teacher_folder("teachers", teacher_fold_of(spec)) / slug(spec.name)
        return self._fold_folder("students", spec.fold) / _student_name(spec.name, spec.teacher)

    def export_folder(self, student: RunSpec) -> Path:
        """All trials of a student get the same one."""
        fold, name = student.fold, _student_name(student.label, student.teacher)
        if fold.held_out is None:
            return self.root / "export" / slug(fold.dataset) / name
        return self._fold_folder("export", fold) / name

    @cached_property
    def exports(self) -> dict[Path, list[RunSpec]]:
        """Each student that can be exported, with its trials."""
        trials = defaultdict(list)
        for spec in self.runs:
            if spec.role == "student":
                trials[self.export_folder(spec)].append(spec)
        return dict(trials)

    def final_fold(self, dataset: str) -> Fold:
        return Fold(dataset, None, self.experiment.seeds[0])

    def selection(self, teacher_fold: TeacherFold) -> Path:
        return self._teacher_folder("teachers", teacher_fold) / SELECTED

    def teacher_outputs(self, student: RunSpec) -> Path:
        """Students with the same teacher and stream get the same path."""
        name = f"{student.stream.part}-{digest(asdict(student.stream))[:8]}.safetensors"
        return self._teacher_folder("teacher_outputs", teacher_fold_of(student)) / name

    def _fold_folder(self, kind: str, fold: Fold) -> Path:
        held_out = ALL_DOMAINS if fold.held_out is None else slug(fold.held_out)
        return self.root / kind / slug(fold.dataset) / held_out / f"seed{fold.seed}"

    def _teacher_folder(self, kind: str, teacher_fold: TeacherFold) -> Path:
        return self._fold_folder(kind, teacher_fold.fold) / slug(teacher_fold.teacher)

    def _folds(self) -> Iterator[Fold]:
        for dataset, held_out in self.held_out.items():
            for domain, seed in product(held_out, self.experiment.seeds):
                yield Fold(dataset, domain, seed)
            if self.experiment.final:
                yield self.final_fold(dataset)

    def _runs_of(self, fold: Fold) -> Iterator[RunSpec]:
        experiment = self.experiment
        for teacher in experiment.teachers:
            for algorithm in experiment.candidates(teacher, fold.dataset):
                yield from self._trials(fold, "teacher", teacher, algorithm, teacher.label)
        labels = [teacher.label for teacher in experiment.teachers]
        for entry in experiment.methods:
            for label in labels if needs_teacher(entry.method) else [None]:
                yield from self._trials(fold, "student", experiment.student, entry, label)

    def _trials(
        self,
        fold: Fold,
        role: Literal["teacher", "student"],
        model: Model,
        entry: Variant,
        teacher: str | None,
    ) -> Iterator[RunSpec]:
        for trial in range(self.experiment.trials):
            train, options = draw_trial(fold, entry.method, trial)
            yield RunSpec(
                fold=fold,
                role=role,
                label=entry.label,
                method=entry.method,
                options=entry_of(entry.method).options(**options | entry.options),
                model=model.model,
                weights=model.weights,
                image_size=self.experiment.image_size,
                train=self.experiment.training(fold.dataset, train, model.train, entry.train),
                teacher=teacher,
                trial=trial,
                max_size=getattr(model, "max_size", None),
            )


def _student_name(name: str, teacher: str | None) -> str:
    return f"{slug(name)}@{slug(teacher)}" if teacher else slug(name)


def _held_out(experiment: Experiment, domains: Mapping[str, list[str]]) -> dict[str, list[str]]:
    if experiment.held_out is None:
        return dict(domains)
    everywhere = [domain for own in domains.values() for domain in own]
    for name in experiment.held_out:
        if len(domains) == len(experiment.datasets) and not find_name(name, everywhere):
            raise UserError(f"held_out: there is no domain '{name}'. {suggest(name, everywhere)}")
    chosen = {
        dataset: [domain for domain in own if find_name(domain, experiment.held_out)]
        for dataset, own in domains.items()
    }
    for dataset, held_out in chosen.items():
        if not held_out:
            raise UserError(
                f"held_out: it names no domain of '{dataset}' ({', '.join(domains[dataset])}). "
                "Add one, or remove the dataset."
            )
    return chosen


def _check_sources(runs: list[RunSpec], domains: Mapping[str, list[str]]) -> None:
    for dataset, own in domains.items():
        refused = {
            f"{spec.label} (in `{'algorithms' if spec.role == 'teacher' else 'methods'}`)": None
            for spec in runs
            if spec.fold.dataset == dataset and entry_of(spec.method).min_sources >= len(own)
        }
        if refused:
            raise UserError(
                f"'{dataset}' has {len(own)} domains, which leaves one to train on. These need two "
                f"source domains: {', '.join(refused)}. Use `algorithms: [erm]`, or add a domain."
            )

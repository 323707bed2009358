"""Every run that a config asks for, and where its files go."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Literal, NamedTuple

from readout_kd.batches.splits import SplitCounts
from readout_kd.config.experiment import Experiment
from readout_kd.config.methods import Variant
from readout_kd.config.models import Model
from readout_kd.errors import UserError
from readout_kd.plan.folds import ScoreKind, plan_folds
from readout_kd.plan.search import draw_trial
from readout_kd.spec.entries import entry_of, needs_teacher, takes_unlabelled
from readout_kd.spec.frozen import FROZEN, FROZEN_SETTINGS
from readout_kd.spec.paths import RESULTS, RUNS
from readout_kd.spec.settings import Fold, RunSpec, Training
from readout_kd.util.files import digest
from readout_kd.util.names import slug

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
    ordinary_and_free = ordinary and experiment.name.lower() != RUNS.name
    return RESULTS / (experiment.name if ordinary_and_free else slug(experiment.name))


def description_path(experiment: Experiment, dataset: str) -> Path:
    return results_folder(experiment) / "data" / f"{slug(dataset)}.json"


def config_record(experiment: Experiment) -> tuple[Path, str]:
    """Where the report notes the config that it was made for, and what it would note now."""
    text = json.dumps(
        experiment.model_dump(mode="json", exclude={"resources"}), indent=1, sort_keys=True
    )
    return results_folder(experiment) / "summary/config.json", text + "\n"


class Plan:
    def __init__(
        self,
        experiment: Experiment,
        domains: Mapping[str, list[str]],
        splits: Mapping[str, SplitCounts] | None = None,
    ) -> None:
        """`domains` has each dataset's domains, and a dataset that it lacks is left out.

        `splits` has the counts of those datasets that come with splits of their own.
        """
        self.experiment = experiment
        self.root = results_folder(experiment)
        self._folds_of = plan_folds(experiment, domains, splits or {})
        # Empty for a dataset of which no domain is held out.
        self.held_out = {name: folds.held_out for name, folds in self._folds_of.items()}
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
        """All trials of a student get the same one, and so do all of which the best is chosen."""
        fold, name = student.fold, _student_name(student.label, student.teacher)
        if fold.held_out is None:
            name = "best" if self.experiment.final == "best" else name
            return self.root / "export" / slug(fold.dataset) / name
        return self._fold_folder("export", fold) / name

    @cached_property
    def exports(self) -> dict[Path, list[RunSpec]]:
        """Each student that can be exported, with its trials."""
        trials = defaultdict(list)
        for spec in self.runs:
            # Where nothing is held out, the first seed's model is the final one.
            spare = spec.fold.held_out is None and spec.fold != self.final_fold(spec.fold.dataset)
            if spec.role == "student" and not spare:
                trials[self.export_folder(spec)].append(spec)
        return dict(trials)

    def folds(self, dataset: str, seed: int) -> list[Fold]:
        """The folds whose scores estimate accuracy. A final model's is one only if it is alone."""
        own = self._folds_of[dataset]
        return [own.fold(domain, seed) for domain in own.held_out] or [own.fold(None, seed)]

    def final_fold(self, dataset: str) -> Fold:
        return self._folds_of[dataset].fold(None, self.experiment.seeds[0])

    def score_kind(self, fold: Fold) -> ScoreKind:
        if fold.held_out is not None:
            return "new_domain"
        return "test_split" if self._folds_of[fold.dataset].has_test_split else "validation"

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
        for dataset, own in self._folds_of.items():
            domains: Sequence[str | None] = own.held_out or (None,)
            for domain, seed in product(domains, self.experiment.seeds):
                yield own.fold(domain, seed)
            if self.experiment.final and own.held_out:
                yield self.final_fold(dataset)

    def _runs_of(self, fold: Fold) -> Iterator[RunSpec]:
        experiment = self.experiment
        for teacher in experiment.teachers:
            for algorithm in experiment.candidates(teacher, fold.dataset):
                model = teacher.for_candidate(algorithm)
                yield from self._trials(fold, "teacher", model, algorithm, teacher.label)
        labels = [teacher.label for teacher in experiment.teachers]
        for entry in experiment.methods:
            if takes_unlabelled(entry.method) and fold.held_out is not None:
                continue  # Its images may be of the held-out domain.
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
        frozen = entry.method in FROZEN
        for trial in range(1 if frozen else self.experiment.trials):
            drawn, options = draw_trial(fold, entry.method, trial)
            train = self.experiment.training(fold.dataset, drawn, model.train, entry.train)
            if frozen:  # Nothing else bears on it, so changing that mustn't redo it.
                train = Training(**{key: getattr(train, key) for key in FROZEN_SETTINGS})
            yield RunSpec(
                fold=fold,
                role=role,
                label=entry.label,
                method=entry.method,
                options=entry_of(entry.method).options(**options | entry.options),
                model=model.model,
                weights=model.weights,
                image_size=self.experiment.image_size,
                train=train,
                teacher=teacher,
                trial=trial,
                max_size=getattr(model, "max_size", None),
            )


def _student_name(name: str, teacher: str | None) -> str:
    return f"{slug(name)}@{slug(teacher)}" if teacher else slug(name)


def _check_sources(runs: list[RunSpec], domains: Mapping[str, list[str]]) -> None:
    for dataset, own in domains.items():
        refused = {
            f"{spec.label} (in `{'algorithms' if spec.role == 'teacher' else 'methods'}`)": None
            for spec in runs
            if spec.fold.dataset == dataset
            and entry_of(spec.method).min_sources > len(spec.fold.source_domains(own))
        }
        if refused:
            raise UserError(
                f"'{dataset}' has one domain to train on at a time. These need two source "
                f"domains: {', '.join(refused)}. Use `algorithms: [erm]`, or add a domain."
            )

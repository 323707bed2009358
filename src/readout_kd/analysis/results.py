"""An experiment's result files, matched against what its config plans."""

import io
from collections import defaultdict
from collections.abc import Callable
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from readout_kd.analysis.scope import Scope
from readout_kd.batches import store
from readout_kd.config.experiment import Experiment
from readout_kd.config.methods import Variant
from readout_kd.config.model_names import short_name
from readout_kd.datasets.builtin import BUILT_IN
from readout_kd.errors import UserError
from readout_kd.plan.grid import Plan, description_path
from readout_kd.plan.status import reported_status
from readout_kd.spec.entries import entry_of, needs_teacher, takes_unlabelled
from readout_kd.spec.records import HISTORY, PREDICTIONS, RunRecord, best_by_validation
from readout_kd.spec.settings import Fold, RunSpec
from readout_kd.util.files import NewerFormat


class Series(NamedTuple):
    """A row of a table: one entry of `methods` or `algorithms`, with one teacher."""

    role: str
    label: str
    teacher: str | None


class Datasets:
    """The descriptions that the `data` target left with the results."""

    def __init__(self, experiment: Experiment) -> None:
        self.experiment = experiment
        self.names = [dataset.name for dataset in experiment.datasets]
        self.descriptions: dict[str, dict[str, Any]] = {}
        self.problems: list[str] = []
        for name in self.names:
            path = description_path(experiment, name)
            try:
                self.descriptions[name] = store.read_description(path)
            except FileNotFoundError:
                self.problems.append(f"{path} is missing: '{name}' hasn't been prepared.")
            except NewerFormat:
                raise
            except UserError as error:
                self.problems.append(str(error))

    @cached_property
    def domains(self) -> dict[str, list[str]]:
        known = {name: BUILT_IN[name].domains for name in self.names if name in BUILT_IN}
        known |= {name: list(found["counts"]) for name, found in self.descriptions.items()}
        return {name: known[name] for name in self.names if name in known}


def dataset_title(name: str) -> str:
    return BUILT_IN[name].title if name in BUILT_IN else name


class Results:
    def __init__(self, experiment: Experiment) -> None:
        self.experiment = experiment
        self.datasets = Datasets(experiment)
        splits = {name: own.get("splits", {}) for name, own in self.datasets.descriptions.items()}
        self.plan = Plan(experiment, self.datasets.domains, splits)
        self.status = reported_status(self.plan, self.datasets.descriptions)
        self.records = self.status.records
        self.teachers = [teacher.label for teacher in experiment.teachers]
        # For output that is per teacher, and still wanted when there is none.
        self.teachers_or_none: list[str | None] = [*self.teachers] or [None]
        self._trials: dict[tuple[Series, Fold], list[RunSpec]] = defaultdict(list)
        for spec in self.plan.runs:
            self._trials[Series(spec.role, spec.label, spec.teacher), spec.fold].append(spec)
        self._methods: dict[tuple[str, str], str] = {
            (spec.role, spec.label): spec.method for spec in self.plan.runs
        }

    def series(self, role: str, teacher: str | None) -> list[Series]:
        planned = dict.fromkeys(series for series, _ in self._trials)
        return [series for series in planned if (series.role, series.teacher) == (role, teacher)]

    def is_planned(self, series: Series) -> bool:
        return series in self.series(series.role, series.teacher)

    def paper_entry(self, method: str, teacher: str | None, **options: Any) -> Series | None:
        """The student with the method's default settings, apart from `options`.

        It may have any label. It has no `train` settings but those that all students share.
        """
        experiment = self.experiment

        def matches(entry: Variant) -> bool:
            kind, shared = entry_of(method).options, experiment.student.train
            return kind(**entry.options) == kind(**options) and all(
                experiment.training(name, shared, entry.train) == experiment.training(name, shared)
                for name in self.datasets.names
            )

        return self._stand_in(method, teacher, matches)

    def student(self, method: str, teacher: str | None) -> Series | None:
        """For output that names the entry. A claim needs `paper_entry`."""
        return self.paper_entry(method, teacher) or self._stand_in(method, teacher, lambda _: True)

    def _stand_in(
        self, method: str, teacher: str | None, fits: Callable[[Variant], bool]
    ) -> Series | None:
        """Of the entries that fit, the one with the method's name, or else the first."""
        labels = [e.label for e in self.experiment.methods if e.method == method and fits(e)]
        if not labels:
            return None
        label = Path(method).stem if Path(method).stem in labels else labels[0]
        return Series("student", label, teacher if needs_teacher(method) else None)

    def method(self, series: Series) -> str:
        return self._methods[series.role, series.label]

    def title(self, series: Series) -> str:
        named = series.label == self._methods.get((series.role, series.label))
        title = entry_of(series.label).title if named else series.label
        if takes_unlabelled(self._methods.get((series.role, series.label), "erm")):
            return f"{title} (had unlabelled images)"
        other = self._other_models.get(series)
        return f"{title} ({short_name(other)})" if other else title

    @cached_property
    def _other_models(self) -> dict[Series, str]:
        """Of the candidates that don't run on their teacher's own model."""
        own = {teacher.label: teacher.model for teacher in self.experiment.teachers}
        return {
            series: spec.model
            for (series, _), (spec, *_) in self._trials.items()
            if series.role == "teacher" and spec.model != own[series.teacher or ""]
        }

    def full_title(self, series: Series) -> str:
        """For a table that has both teachers and students."""
        return self.title(series) + " (as teacher)" * (series.role == "teacher")

    def held_out(self, dataset: str) -> list[str]:
        return self.plan.held_out.get(dataset, [])

    def folds(self, dataset: str, seed: int) -> list[Fold]:
        return self.plan.folds(dataset, seed) if dataset in self.plan.held_out else []

    def sources(self, dataset: str) -> tuple[str, ...]:
        """The domains that training is limited to, if it is."""
        planned = dataset in self.plan.held_out
        return (self.plan.final_fold(dataset).sources or ()) if planned else ()

    def is_partial(self, dataset: str) -> bool:
        """Whether the config holds out only some of the domains that it could."""
        others = {*self.datasets.domains.get(dataset, [])} - {*self.sources(dataset)}
        return bool(self.held_out(dataset)) and not others <= {*self.held_out(dataset)}

    def fold_scope(self, fold: Fold) -> Scope:
        return Scope(self.plan.score_kind(fold))

    def scope(self, dataset: str) -> Scope:
        """A dataset that hasn't been prepared counts as one with new domains, all missing."""
        folds = self.folds(dataset, self.experiment.seeds[0])
        return self.fold_scope(folds[0]) if folds else Scope.NEW_DOMAIN

    @cached_property
    def pools(self) -> dict[Scope, list[str]]:
        """The datasets whose scores may be averaged together."""
        pools = {s: [name for name in self.datasets.names if self.scope(name) is s] for s in Scope}
        return {scope: names for scope, names in pools.items() if names}

    @property
    def first_pool(self) -> tuple[Scope, list[str]]:
        """For output that has room for one: the datasets with a new domain, if there are any."""
        return next(iter(self.pools.items()))

    def score(self, run: RunRecord) -> float | None:
        tested = self.fold_scope(run.settings.fold).split == "test"
        return run.test_acc if tested else run.val_acc

    def steady_score(self, run: RunRecord) -> float | None:
        tested = self.fold_scope(run.settings.fold).split == "test"
        return run.steady_test_acc if tested else run.steady_val_acc

    def trials(self, series: Series, fold: Fold) -> list[RunRecord]:
        """Empty until all of them have run."""
        planned = self._trials.get((series, fold), [])
        found = [self.records[spec] for spec in planned if spec in self.records]
        return found if len(found) == len(planned) else []

    def run(self, series: Series, fold: Fold) -> RunRecord | None:
        """The best of the trials by source validation."""
        return best_by_validation(self.trials(series, fold))

    def whole_seeds(self, series: Series, dataset: str) -> list[RunRecord]:
        """The runs of those seeds that have every fold."""
        found = []
        for seed in self.experiment.seeds:
            runs = [self.run(series, fold) for fold in self.folds(dataset, seed)]
            finished = [run for run in runs if run and not self.status.damaged.get(run.settings)]
            found += finished if len(finished) == len(runs) else []
        return found

    def paired_runs(
        self, methods: list[str], datasets: list[str] | None = None
    ) -> dict[str, list[RunRecord]]:
        """For those of `methods` that have results, their runs on the seeds that all completed."""
        found: dict[str, dict[tuple[str, Fold], RunRecord]] = defaultdict(dict)
        for method, teacher, dataset in product(
            methods, self.teachers, datasets or self.datasets.names
        ):
            if series := self.student(method, teacher):
                for run in self.whole_seeds(series, dataset):
                    found[method][teacher, run.settings.fold] = run
        shared = [
            key
            for key in next(iter(found.values()), ())
            if all(key in own for own in found.values())
        ]
        return {method: [own[key] for key in shared] for method, own in found.items() if shared}

    def require_complete(self) -> str:
        """A diverged trial of a search doesn't count, if another trial stands in for it."""
        lacking = [
            f"  {self._place(spec)}: {self.status.problems.get(spec) or self.records[spec].failure}"
            for (series, fold), trials in self._trials.items()
            if self.run(series, fold) is None
            for spec in trials
            if spec in self.status.problems or self.records[spec].failure
        ]
        if lacking:
            raise UserError(
                "\n".join(["These runs have no result. All others are done.", *lacking])
            )
        return f"All {len(self.plan.runs)} planned runs are done.\n"

    def history(self, record: RunRecord) -> pd.DataFrame | None:
        path = self._intact(record, HISTORY)
        return pd.read_csv(path, index_col="step") if path else None

    def predictions(self, record: RunRecord) -> Any:
        """A mapping that unpacks each array when it is asked for, or None."""
        path = self._intact(record, PREDICTIONS)
        return np.load(io.BytesIO(path.read_bytes())) if path else None

    def _intact(self, record: RunRecord, name: str) -> Path | None:
        damaged = name in self.status.damaged.get(record.settings, ())
        return None if damaged else self.status.folder(record.settings) / name

    def problems(self) -> dict[str, list[str]]:
        """What is missing or unusable, by reason."""
        found: dict[str, list[str]] = defaultdict(list)
        for message in self.datasets.problems:
            found["Datasets"].append(message)
        for spec, names in self.status.damaged.items():
            found["Damaged or missing files"] += [str(self.status.folder(spec) / n) for n in names]
        for spec, record in self.records.items():
            if record.failure:
                found["Runs that failed"].append(f"{self._place(spec)}: {record.failure}")
        for spec, problem in self.status.problems.items():
            if isinstance(problem, UserError):
                found["Damaged or missing files"].append(str(problem))
            else:
                found[f"Runs left out: {problem}"].append(self._place(spec))
        return found

    def _place(self, spec: RunSpec) -> str:
        return self.plan.folder(spec).relative_to(self.plan.root).as_posix()

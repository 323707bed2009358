"""Which planned runs have a current result, where it is, and why the others have none."""

from collections import defaultdict
from collections.abc import Callable, Container, Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from readout_kd.datasets.unlabelled import unlabelled_inputs
from readout_kd.errors import UserError
from readout_kd.plan.best_dg import followed_run, winner_train
from readout_kd.plan.grid import Plan, TeacherFold, teacher_fold_of
from readout_kd.runs.code import preparation_edits
from readout_kd.runs.identity import OTHER_CODE, run_inputs, why_outdated, without_labels
from readout_kd.runs.store import Run, stored_runs
from readout_kd.spec.catalog import BEST_DG
from readout_kd.spec.records import MODEL, RECORD, RunRecord, best_by_validation
from readout_kd.spec.settings import Fold, RunSpec
from readout_kd.util.files import NewerFormat

NOT_RUN = "not run yet"


class Status:
    def __init__(
        self,
        plan: Plan,
        data: Callable[[str], str | None],
        *,
        thorough: bool = False,
        any_code: bool = False,
        forced: Container[RunSpec] = (),
    ) -> None:
        """`data` gives a dataset's digest, if known. `thorough` reads every small file."""
        self.plan, self._data, self._thorough, self._any_code = plan, data, thorough, any_code
        self.runs: dict[RunSpec, Run] = {}
        self.records: dict[RunSpec, RunRecord] = {}
        self.problems: dict[RunSpec, str | UserError] = {}
        self.damaged: dict[RunSpec, list[str]] = {}
        # What each run's documented folder holds now, current or not.
        self.shown: dict[RunSpec, RunRecord] = {}
        # Sentences that a reader must see before any figure.
        self.notices: list[str] = []
        self._stored = cache(_stored_by_settings)
        # A fold's teachers come before its students in the plan.
        for spec in plan.runs:
            problem = self._read_shown(spec) or self._why_outdated(self.shown[spec], spec)
            if spec in forced:
                self.problems[spec] = "forced"
            elif not self._find(spec, shown_is_current=not problem):
                self.problems[spec] = problem or NOT_RUN

    def winner(self, teacher_fold: TeacherFold) -> RunRecord | None:
        """The best of the candidates that have a result so far."""
        return best_by_validation(self._finished(teacher_fold))

    def folder(self, spec: RunSpec) -> Path:
        """Where the files of a run in `records` are."""
        return self.runs[spec].folder

    def inputs(self, spec: RunSpec) -> dict[str, str | None]:
        dataset, teacher, train = spec.fold.dataset, self._teacher(spec), None
        if teacher and spec.method == BEST_DG:
            train = winner_train(self.plan.experiment, spec, teacher.settings)
        inputs = run_inputs(spec, self._data(dataset), preparation_edits(dataset), teacher, train)
        inputs |= unlabelled_inputs(spec)
        return inputs | {"code": None, "preparation": None} if self._any_code else inputs

    def find_model(self, spec: RunSpec) -> bool:
        """Whether a run's weights are to be had. Selection takes them out of a loser's folder."""
        record = self.records[spec]
        if not (self.folder(spec) / MODEL).exists():
            for run in self._in_store(spec):
                if run.record.files == record.files and not record.damaged_model(run.folder):
                    self.runs[spec] = Run(record, run.folder)
                    break
        return (self.folder(spec) / MODEL).exists()

    def _read_shown(self, spec: RunSpec) -> str | UserError | None:
        try:
            self.shown[spec] = RunRecord.read(self.plan.folder(spec) / RECORD)
        except FileNotFoundError:
            return NOT_RUN
        except NewerFormat:
            raise
        except UserError as error:
            return error
        return None

    def _find(self, spec: RunSpec, shown_is_current: bool) -> bool:
        """A whole run is preferred, and of those the one that the experiment shows."""
        runs = [Run(self.shown[spec], self.plan.folder(spec))] if shown_is_current else []
        if not runs or self._faults(runs[0]):
            # The same run, where its weights may be the very ones that were deleted as damaged.
            suspect = runs[0].record.id if runs else None
            runs += [
                run
                for run in self._in_store(spec)
                if not (
                    suspect and run.record.id == suspect and run.record.damaged_model(run.folder)
                )
            ]
        if not runs:
            return False
        record, folder = min(runs, key=lambda run: len(self._faults(run)))
        teacher = self._teacher(spec)
        record = replace(record, settings=spec, selected=teacher.settings.name if teacher else None)
        self.runs[spec], self.records[spec] = Run(record, folder), record
        if damaged := record.damaged_files(folder, self._thorough):
            self.damaged[spec] = damaged
        return True

    def _faults(self, run: Run) -> list[str]:
        record, folder = run
        needs_model = record.settings.role == "student" and not record.failure
        lacking = [MODEL] if needs_model and not (folder / MODEL).exists() else []
        return lacking + record.damaged_files(folder, self._thorough)

    def _in_store(self, spec: RunSpec) -> list[Run]:
        alike = self._stored(spec.fold).get(without_labels(spec), [])
        return [run for run in alike if not self._why_outdated(run.record, spec)]

    def _why_outdated(self, record: RunRecord, spec: RunSpec) -> str | None:
        return why_outdated(record, spec, self.inputs(spec), self._teacher(spec))

    def _teacher(self, spec: RunSpec) -> RunRecord | None:
        if spec.role != "student" or not spec.teacher:
            return None
        choose = followed_run if spec.method == BEST_DG else best_by_validation
        return choose(self._finished(teacher_fold_of(spec)))

    def _finished(self, teacher_fold: TeacherFold) -> list[RunRecord]:
        candidates = self.plan.candidates[teacher_fold]
        return [self.records[spec] for spec in candidates if spec in self.records]


def _stored_by_settings(fold: Fold) -> dict[RunSpec, list[Run]]:
    found = defaultdict(list)
    for run in stored_runs(fold):
        found[without_labels(run.record.settings)].append(run)
    return found


def reported_status(plan: Plan, descriptions: Mapping[str, dict[str, Any]]) -> Status:
    """Runs of other code are never set beside runs of this code. On their own, they are marked."""

    def data(name: str) -> str | None:
        return descriptions[name]["content"] if name in descriptions else None

    current = Status(plan, data, thorough=True)
    made_here = any(r.inputs["code"].startswith("v") for r in current.records.values())
    if made_here or OTHER_CODE not in current.problems.values():
        return current
    earlier = Status(plan, data, thorough=True, any_code=True)
    codes = {(spec.method, run.inputs.get("code")) for spec, run in earlier.records.items()}
    if len(codes) > len(dict(codes)):
        return current
    commits = sorted({run.environment["commit"] or "unknown" for run in earlier.records.values()})
    earlier.notices.append(
        f"{len(earlier.records) - len(current.records)} of these {len(earlier.records)} runs were "
        f"made by other code than is installed now (commit {', '.join(commits)}). Running the "
        "workflow would train them again."
    )
    return earlier

"""Which planned runs have a result, and why the others don't. It reads result files only."""

from collections.abc import Callable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from readout_kd.errors import UserError
from readout_kd.plan.grid import Plan, TeacherFold, teacher_fold_of
from readout_kd.spec.records import MODEL, RECORD, RunRecord, best_by_validation
from readout_kd.spec.settings import RunSpec
from readout_kd.util.files import NewerFormat

NOT_RUN = "not run yet"


class Status:
    """`objection` says what else is wrong with a record, if anything."""

    def __init__(self, plan: Plan, objection: Callable[[RunRecord], str | None]) -> None:
        self.plan = plan
        self.records: dict[RunSpec, RunRecord] = {}
        self.problems: dict[RunSpec, str | UserError] = {}
        # A fold's teachers come before its students in the plan.
        for spec in plan.runs:
            problem: str | UserError | None
            try:
                record = RunRecord.read(plan.folder(spec) / RECORD)
                problem = self._mismatch(spec, record) or objection(record)
            except FileNotFoundError:
                problem = NOT_RUN
            except NewerFormat:
                raise
            except UserError as error:
                problem = error
            if problem:
                self.problems[spec] = problem
            else:
                self.records[spec] = record

    @property
    def notices(self) -> list[str]:
        """Sentences that a reader must see before any figure."""
        return []

    def folder(self, spec: RunSpec) -> Path:
        """Where the files of a run in `records` are."""
        return self.plan.folder(spec)

    @cached_property
    def damaged(self) -> dict[RunSpec, list[str]]:
        found = {spec: run.damaged_files(self.folder(spec)) for spec, run in self.records.items()}
        return {spec: names for spec, names in found.items() if names}

    def winner(self, teacher_fold: TeacherFold) -> RunRecord | None:
        """The best of the candidates that have a result so far."""
        candidates = self.plan.candidates[teacher_fold]
        return best_by_validation(self.records[spec] for spec in candidates if spec in self.records)

    def _mismatch(self, spec: RunSpec, record: RunRecord) -> str | None:
        if record.settings != spec:
            return "left over from other settings"
        if spec.role == "student" and spec.teacher:
            winner = self.winner(teacher_fold_of(spec))
            if winner is None or winner.files[MODEL] != record.inputs.get("teacher"):
                return "its teacher is missing, or is not the one that these settings select"
        return None


def reported_status(plan: Plan, descriptions: Mapping[str, dict[str, Any]]) -> Status:
    def other_images(record: RunRecord) -> str | None:
        described = descriptions.get(record.settings.fold.dataset)
        if described and described["content"] != record.inputs["data"]:
            return "left over from another version of the dataset"
        return None

    return Status(plan, other_images)

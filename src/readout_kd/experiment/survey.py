"""Which planned runs have a result, and why the others don't. It reads result files only."""

from collections.abc import Callable

from readout_kd.artifacts import NewerFormat
from readout_kd.errors import UserError
from readout_kd.experiment.plan import Contest, Plan, contest_of
from readout_kd.records import MODEL, RECORD, RunRecord, best_by_validation
from readout_kd.settings import RunSpec

NOT_RUN = "not run yet"


class Survey:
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

    def winner(self, contest: Contest) -> RunRecord | None:
        """The best of the candidates that have a result so far."""
        candidates = self.plan.contests[contest]
        return best_by_validation(self.records[spec] for spec in candidates if spec in self.records)

    def _mismatch(self, spec: RunSpec, record: RunRecord) -> str | None:
        if record.settings != spec:
            return "left over from other settings"
        if spec.role == "student" and spec.teacher:
            winner = self.winner(contest_of(spec))
            if winner is None or winner.files[MODEL] != record.inputs.get("teacher"):
                return "its teacher is missing, or is not the one that these settings select"
        return None

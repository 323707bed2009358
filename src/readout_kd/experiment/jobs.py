"""What each of the workflow's jobs needs, and whether its result is still good.

Snakemake goes by timestamps, so it would retrain after a fresh clone and miss an edit to a method.
Here a result is good if it records the settings, images, code and teacher that apply now.
"""

from dataclasses import asdict, dataclass, field
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from readout_kd.artifacts import file_digest
from readout_kd.catalog import METHODS
from readout_kd.data.store import DESCRIPTION
from readout_kd.experiment.code import method_digest
from readout_kd.experiment.config import Experiment
from readout_kd.experiment.inventory import RECEIPT, RESOURCES, Inventory
from readout_kd.experiment.plan import Contest, Plan, contest_of
from readout_kd.experiment.preflight import check_models, weights_file
from readout_kd.experiment.selection import selection_is_current
from readout_kd.experiment.survey import Survey
from readout_kd.records import RECORD, RunRecord
from readout_kd.settings import PRETRAINED, RunSpec

WEIGHTS = RESOURCES / "weights"


@dataclass(frozen=True)
class Job:
    # Whether the output on disk is the one that the job would write now.
    current: bool
    inputs: dict[str, Path | list[Path]] = field(default_factory=dict)
    arguments: dict[str, Any] = field(default_factory=dict)
    # The run whose model and batches decide what the job costs.
    sized_like: RunSpec | None = None


class Jobs:
    """Nothing is read until it is asked for: `snakemake figures` needs no dataset."""

    def __init__(self, experiment: Experiment) -> None:
        self.experiment = experiment
        self.datasets = {entry.name: Inventory(experiment, entry) for entry in experiment.datasets}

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

    def records(self) -> list[Path]:
        return [self.plan.folder(spec) / RECORD for spec in self.plan.runs]

    def selections(self) -> list[Path]:
        return [self.plan.selection(contest) for contest in self.plan.contests]

    def descriptions(self) -> list[Path]:
        return [data.published for data in self.datasets.values()]

    @cached_property
    def _data_jobs(self) -> dict[Path, Job]:
        jobs = {}
        for name, data in self.datasets.items():
            _ = data.domains  # A bad layout stops the workflow here, before any job.
            stored = data.store / DESCRIPTION
            jobs[stored] = Job(
                data.store_is_current,
                {} if data.dataset.path else {"download": data.path / RECEIPT},
                {"name": name, "path": str(data.path), "stamp": data.stamp},
            )
            jobs[data.published] = Job(
                data.published_is_current,
                {"store": stored},
                {"augment": asdict(self.experiment.training(name).augment)},
            )
        return jobs

    @cached_property
    def _training_jobs(self) -> dict[Path, Job]:
        plan = self.plan
        survey = Survey(plan, self._objection)
        jobs, settled = {}, set()
        for contest, candidates in plan.contests.items():
            records = [survey.records[spec] for spec in candidates if spec in survey.records]
            path = plan.selection(contest)
            if len(records) == len(candidates):
                settled.add(contest)
            jobs[path] = Job(
                contest in settled and selection_is_current(records, path),
                {"candidates": [plan.folder(spec) / RECORD for spec in candidates]},
            )
        for spec in plan.runs:
            inputs: dict[str, Path | list[Path]] = {"store": self._store(spec)}
            if spec.weights == PRETRAINED:
                inputs["weights"] = WEIGHTS / f"{spec.model}.safetensors"
            current = spec in survey.records
            if spec.role == "student" and spec.teacher:
                current &= contest_of(spec) in settled
                inputs["selection"] = plan.selection(contest_of(spec))
                if METHODS[spec.method].distils:
                    inputs["teacher_outputs"] = outputs = plan.teacher_outputs(spec)
                    jobs[outputs] = self._teacher_outputs_job(spec, contest_of(spec))
            arguments = {
                "spec": asdict(spec),
                "weights": str(inputs.get("weights") or weights_file(spec.weights) or ""),
                "fingerprints": self._fingerprints(spec),
            }
            jobs[plan.folder(spec) / RECORD] = Job(current, inputs, arguments, spec)
        return jobs

    def _teacher_outputs_job(self, student: RunSpec, contest: Contest) -> Job:
        inputs: dict[str, Path | list[Path]] = {
            "store": self._store(student),
            "selection": self.plan.selection(contest),
        }
        teacher = self.plan.contests[contest][0]
        return Job(False, inputs, {"stream": asdict(student.stream)}, teacher)

    def _store(self, spec: RunSpec) -> Path:
        return self.datasets[spec.fold.dataset].store / DESCRIPTION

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
        return next((f"{n} is missing" for n in record.files if not (folder / n).exists()), None)


_weights_digest = cache(file_digest)

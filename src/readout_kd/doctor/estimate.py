"""A whole experiment's time and disk, from the jobs that it has left."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from readout_kd.config.experiment import Experiment
from readout_kd.datasets.builtin import BUILT_IN
from readout_kd.plan import costs
from readout_kd.plan.costs import Pace
from readout_kd.plan.work import Work
from readout_kd.runs.identity import initial_weights
from readout_kd.spec.frozen import FROZEN
from readout_kd.spec.model_sizes import ModelSizes
from readout_kd.spec.paths import DOWNLOADS
from readout_kd.spec.settings import PRETRAINED, Fold

# Planning, the pictures of the data and the report. Then Snakemake's own time for each job.
WORKFLOW_SECONDS, SECONDS_PER_JOB = 15, 0.3
WEIGHT_BYTES = 4
# Weights, Adam's two moments, the best weights and their average.
SAVED_STATE_BYTES = 5 * WEIGHT_BYTES
# For each image that is scored: its logits in fp16, and the rest.
PREDICTION_BYTES_PER_CLASS, PREDICTION_BYTES = 2, 20


class Disk(NamedTuple):
    """In bytes."""

    results: float
    resources: float
    # Saved states and teacher outputs, at their most.
    temporary: float


@dataclass(frozen=True)
class Estimate:
    experiment: Experiment
    work: list[Work]
    sizes: ModelSizes
    cores: int
    # How many training jobs run at once.
    parallel: int

    @property
    def model_jobs(self) -> list[Work]:
        return [work for work in self.work if work.kind != "prepare"]

    @property
    def runs(self) -> list[Work]:
        return [work for work in self.work if work.kind == "train"]

    @property
    def _fine_tuned(self) -> list[Work]:
        return [work for work in self.runs if costs.run_of(work).method not in FROZEN]

    def step_seconds(self, paces: Mapping[Work, Pace]) -> dict[tuple[str, int], float]:
        """Of ERM, by a model's name and the size of its input."""
        return {
            (run.model, run.input_size): paces[work].train * costs.batch_images(work)
            for work in self._fine_tuned
            if (run := costs.run_of(work))
        }

    def job_seconds(self, paces: Mapping[Work, Pace]) -> float:
        return sum(costs.seconds(work, paces[work]) + SECONDS_PER_JOB for work in self.model_jobs)

    def wall_seconds(self, paces: Mapping[Work, Pace]) -> float:
        # However many run at once, a fold's teachers, their outputs and its students take turns.
        longest: dict[Fold, dict[tuple[str, str], float]] = defaultdict(lambda: defaultdict(float))
        for work in self.model_jobs:
            run = costs.run_of(work)
            stages, stage = longest[run.fold], (work.kind, run.role)
            stages[stage] = max(stages[stage], costs.seconds(work, paces[work]))
        in_turn = max((sum(stages.values()) for stages in longest.values()), default=0)
        preparing = sum(costs.preparation_seconds(work, self.cores) for work in self._preparations)
        return WORKFLOW_SECONDS + preparing + max(self.job_seconds(paces) / self.parallel, in_turn)

    def disk(self) -> Disk:
        return Disk(self._results(), self._resources(), self._temporary())

    @property
    def _preparations(self) -> list[Work]:
        return [work for work in self.work if work.kind == "prepare"]

    def _parameters(self, work: Work) -> int:
        size = costs.size_of(work, self.sizes)
        return size.parameters + size.features * work.classes

    def _results(self) -> float:
        keep_all, kept = self.experiment.resources.keep_unselected, {}
        for work in self._fine_tuned:
            run = costs.run_of(work)
            kept[run if keep_all or run.role == "student" else (run.fold, run.teacher)] = work
        predictions = sum(
            sum(costs.split_images(work))
            * (PREDICTION_BYTES + PREDICTION_BYTES_PER_CLASS * work.classes)
            for work in self.runs
        )
        return predictions + WEIGHT_BYTES * sum(map(self._parameters, kept.values()))

    def _resources(self) -> float:
        stores = sum(3 * work.images * work.image_size**2 for work in self._preparations)
        weights = {
            run.model: WEIGHT_BYTES * self._parameters(work)
            for work in self.runs
            if (run := costs.run_of(work)).weights == PRETRAINED
            and (file := initial_weights(run))
            and not file.exists()
        }
        features = sum(
            WEIGHT_BYTES * work.images * costs.size_of(work, self.sizes).features / work.shared_by
            for work in self.runs
            if costs.run_of(work).method in FROZEN
        )
        downloads = sum(
            file.size or 0
            for dataset in self.experiment.datasets
            if dataset.path is None and not (DOWNLOADS / dataset.name).exists()
            for source in BUILT_IN[dataset.name].sources[:1]
            for file in source
        )
        return stores + sum(weights.values()) + features + downloads

    def _temporary(self) -> float:
        # A new state is written beside the last one.
        states = sorted(2 * SAVED_STATE_BYTES * self._parameters(work) for work in self._fine_tuned)
        outputs = sorted(
            costs.teacher_output_bytes(work, costs.size_of(work, self.sizes).features)
            for work in self.work
            if work.kind == "teacher_outputs"
        )
        return sum(states[-self.parallel :]) + sum(outputs[-self.parallel :])

"""Means and intervals over seeds. A seed is the unit: its folds share splits and images."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean, stdev

from scipy.special import stdtrit

from readout_kd.analysis.results import Results, Series
from readout_kd.spec.records import RunRecord
from readout_kd.spec.settings import Fold

# A number for one fold, or None where its run is missing.
Measure = Callable[[Fold], float | None]

CONFIDENCE = 0.95


@dataclass(frozen=True)
class Estimate:
    # One for each seed that is complete.
    values: tuple[float, ...]
    planned: int

    @property
    def mean(self) -> float | None:
        return fmean(self.values) if self.values else None

    @property
    def error(self) -> float | None:
        count = len(self.values)
        return stdev(self.values) / math.sqrt(count) if count > 1 else None

    @property
    def interval(self) -> tuple[float, float] | None:
        """Student's t. A bootstrap over three seeds would cover far less than it claims."""
        if self.mean is None or self.error is None:
            return None
        reach = float(stdtrit(len(self.values) - 1, (1 + CONFIDENCE) / 2)) * self.error
        return self.mean - reach, self.mean + reach

    @property
    def verdict(self) -> str:
        """On the claim that the true value is above zero."""
        low, high = self.interval or (0, 0)
        return "supported" if low > 0 else "contradicted" if high < 0 else "inconclusive"


def estimate(
    results: Results, measure: Measure, datasets: Sequence[str], domain: str | None = None
) -> Estimate:
    """Folds weigh equally within a dataset, and datasets equally. A seed with a gap is left out."""
    seeds = results.experiment.seeds

    def dataset_mean(dataset: str, seed: int) -> float | None:
        folds = [Fold(dataset, domain, seed)] if domain else results.folds(dataset, seed)
        return _whole_mean([measure(fold) for fold in folds])

    means = [_whole_mean([dataset_mean(dataset, seed) for dataset in datasets]) for seed in seeds]
    return Estimate(tuple(mean for mean in means if mean is not None), len(seeds))


def measured(
    results: Results, series: Series, score: Callable[[RunRecord], float | None] | None = None
) -> Measure:
    """Held-out accuracy, unless `score` gives something else."""

    def measure(fold: Fold) -> float | None:
        run = results.run(series, fold)
        return None if run is None else score(run) if score else run.test_acc

    return measure


def difference(first: Measure, second: Measure) -> Measure:
    def paired(fold: Fold) -> float | None:
        one, other = first(fold), second(fold)
        return None if one is None or other is None else one - other

    return paired


def _whole_mean(values: list[float | None]) -> float | None:
    present = [value for value in values if value is not None]
    return fmean(present) if present and len(present) == len(values) else None

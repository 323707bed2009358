"""Means and intervals over seeds. A seed is the unit: its folds share splits and images."""

import math
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum
from statistics import fmean, stdev

from scipy.special import stdtrit

from readout_kd.analysis.results import Results, Series
from readout_kd.spec.records import RunRecord
from readout_kd.spec.settings import Fold

# A number for one fold, or None where its run is missing.
Measure = Callable[[Fold], float | None]

CONFIDENCE = 0.95


class Verdict(Enum):
    SUPPORTED = "supported"
    CONTRADICTED = "contradicted"
    SMALLER = "smaller than claimed"
    INCONCLUSIVE = "inconclusive"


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
        return self._interval(len(self.values)) if len(self.values) > 1 else None

    def verdict(self, claimed: float | None = None) -> Verdict:
        """On the claim that the true value is above zero, and as large as `claimed`."""
        interval = self.interval
        return _verdict(*interval, claimed) if interval else Verdict.INCONCLUSIVE

    def seeds_needed(self, claimed: float | None, most: int) -> int | None:
        """The fewest that would give a verdict with this mean and deviation, up to `most`."""

        def settles(seeds: int) -> bool:
            return _verdict(*self._interval(seeds), claimed) is not Verdict.INCONCLUSIVE

        counts = range(len(self.values), most + 1)
        index = bisect_left(counts, True, key=settles)
        return counts[index] if index < len(counts) else None

    def _interval(self, seeds: int) -> tuple[float, float]:
        mean, error = fmean(self.values), stdev(self.values) / math.sqrt(seeds)
        reach = float(stdtrit(seeds - 1, (1 + CONFIDENCE) / 2)) * error
        return mean - reach, mean + reach


def _verdict(low: float, high: float, claimed: float | None) -> Verdict:
    if low > 0:
        return Verdict.SUPPORTED
    if high < 0:
        return Verdict.CONTRADICTED
    return Verdict.SMALLER if claimed is not None and high < claimed else Verdict.INCONCLUSIVE


def estimate(
    results: Results, measure: Measure, datasets: Sequence[str], domain: str | None = None
) -> Estimate:
    """Folds weigh equally within a dataset, and datasets equally. A seed with a gap is left out."""
    seeds = results.experiment.seeds

    def dataset_mean(dataset: str, seed: int) -> float | None:
        folds = [f for f in results.folds(dataset, seed) if domain in (None, f.held_out)]
        return _whole_mean([measure(fold) for fold in folds])

    means = [_whole_mean([dataset_mean(dataset, seed) for dataset in datasets]) for seed in seeds]
    return Estimate(tuple(mean for mean in means if mean is not None), len(seeds))


def measured(
    results: Results, series: Series, score: Callable[[RunRecord], float | None] | None = None
) -> Measure:
    """The protocol score, unless `score` gives something else."""

    def measure(fold: Fold) -> float | None:
        run = results.run(series, fold)
        return None if run is None else (score or results.score)(run)

    return measure


def difference(first: Measure, second: Measure) -> Measure:
    def paired(fold: Fold) -> float | None:
        one, other = first(fold), second(fold)
        return None if one is None or other is None else one - other

    return paired


def _whole_mean(values: list[float | None]) -> float | None:
    present = [value for value in values if value is not None]
    return fmean(present) if present and len(present) == len(values) else None

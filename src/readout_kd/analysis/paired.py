"""Paired differences between two entries, and the layout of the tables that give verdicts."""

from collections.abc import Mapping, Sequence
from functools import partial

from readout_kd.analysis.results import Results, Series
from readout_kd.analysis.statistics import Estimate, Verdict, difference, estimate, measured
from readout_kd.analysis.table import Cell, Table

PROTOCOL, STEADY = "protocol", "steady"
SCORE_TITLES = {PROTOCOL: "Protocol score", STEADY: "Steady score"}
# For a comparison, which claims nothing.
PLAIN_WORDS = {Verdict.SUPPORTED: "better", Verdict.CONTRADICTED: "worse"}
POINTS = "points"
MAX_SEEDS = 1000


def gains(
    results: Results, entry: Series, baseline: Series, datasets: Sequence[str]
) -> dict[str, Estimate]:
    """The entry's accuracy less the baseline's, on each score that the experiment has."""
    scores = {PROTOCOL: results.score, STEADY: results.steady_score}
    found = {}
    for name in score_names(results):
        side = partial(measured, results, score=scores[name])
        found[name] = estimate(results, difference(side(entry), side(baseline)), datasets)
    return found


def score_names(results: Results) -> list[str]:
    steady = any(results.steady_score(run) is not None for run in results.records.values())
    return [PROTOCOL, *[STEADY] * steady]


def interval_notes(results: Results) -> list[str]:
    steady = (
        "The steady score is that of a moving average of the weights over half of training. No "
        "checkpoint is chosen for it, which takes away that noise. It ignores a method's own "
        "averaging, and counts only seeds whose runs were all stored with this score."
        if STEADY in score_names(results)
        else "These runs were stored without a steady score."
    )
    return [
        "Differences are paired by fold and averaged within each seed. The interval is a "
        "t-interval across seeds, so one seed gives no verdict and no seeds needed. There is no "
        "correction for testing several differences.",
        f"The protocol score is the paper's: that of the best checkpoint by validation. {steady}",
        "Seeds needed is the number in all that would give a verdict if the mean and deviation "
        "stayed as they are. It is a rough guide for planning a new experiment: adding seeds until "
        "a verdict appears makes it wrong more often than the interval promises.",
    ]


class VerdictTable:
    """Shown with a line for each score. Its CSV has one row for each difference."""

    def __init__(
        self, name: str, title: str, names: list[str], figure: str, of_claims: bool = False
    ) -> None:
        """`names` head the columns that say what is compared, and `figure` that of the means."""
        self.of_claims = of_claims
        found = [figure, "95% interval", "Verdict", "Seeds", "Seeds needed"]
        steady = ["Steady", *(f"Steady {heading.lower()}" for heading in found[1:])]
        # Only claims are in anything but points.
        unit = ["Unit"] * of_claims
        self.flat = Table(name, title, [*names, *found[:-1], *unit, found[-1], *steady])
        self.table = Table(name, title, [*names, "Score", *found, *unit], as_csv=self.flat)

    def add(
        self,
        names: list[Cell],
        scores: Mapping[str, Estimate],
        group: str | None,
        claimed: float | None = None,
        unit: str = POINTS,
    ) -> None:
        digits = 2 if unit == POINTS else 3
        cells = {name: self._cells(found, claimed, digits) for name, found in scores.items()}
        units = [unit] * self.of_claims
        blank: list[Cell] = [""] * len(names)
        for name, own in cells.items():
            self.table.add([*(names if name == PROTOCOL else blank), name, *own, *units], group)
        *protocol, needed = cells[PROTOCOL]
        self.flat.add([*names, *protocol, *units, needed, *cells.get(STEADY, [None] * 5)], group)

    def _cells(self, found: Estimate, claimed: float | None, digits: int) -> list[Cell]:
        verdict = found.verdict(claimed)
        interval, needed = "one seed" if found.values else "no complete seed", None
        if found.interval:
            interval = "[{:+.{d}f}, {:+.{d}f}]".format(*found.interval, d=digits)
            if verdict is Verdict.INCONCLUSIVE:
                needed = str(found.seeds_needed(claimed, MAX_SEEDS) or f"over {MAX_SEEDS}")
        return [
            None if found.mean is None else f"{found.mean:+.{digits}f}",
            interval,
            verdict.value if self.of_claims else PLAIN_WORDS.get(verdict, verdict.value),
            f"{len(found.values)} of {found.planned}",
            needed,
        ]

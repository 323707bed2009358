"""The paper's claims and our two controls, each as a paired difference that should be positive."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import fmean

from readout_kd.analysis import published as paper
from readout_kd.analysis.forecasts import forecaster_auc, weight_drift
from readout_kd.analysis.results import Results, dataset_title
from readout_kd.analysis.statistics import Estimate, Measure, difference, estimate, measured
from readout_kd.analysis.table import Cell, Table
from readout_kd.spec.records import RunRecord

POINTS = "points"


@dataclass(frozen=True)
class Claim:
    text: str
    better: str
    worse: str | None
    # For a claim that the paper's tables don't quantify.
    paper: str | None = None
    unit: str = POINTS
    score: Callable[[Results, RunRecord], float | None] | None = None


CLAIMS = (
    Claim("KD beats ERM", "kd", "erm"),
    Claim("KD beats the best DG algorithm", "kd", "best_dg"),
    Claim("KD+F+ADJ beats KD", "kd_f_adj", "kd"),
    Claim("Unadjusted KD+F is worse than KD", "kd", "kd_f", "stated; figure not legible"),
    Claim(
        "Unadjusted weights drift toward 1",
        "kd_f",
        None,
        "shown in Figure 3",
        "mean weight",
        weight_drift,
    ),
    Claim(
        "Uncertainty features raise AUC",
        "kd_f_adj",
        "kd_f_adj_no_uncertainty",
        "+26% AUC",
        "AUC",
        forecaster_auc,
    ),
    Claim("KD+F+ADJ beats constant weights", "kd_f_adj", "kd_constant", "not tested"),
    Claim("KD+F+ADJ beats shuffled weights", "kd_f_adj", "kd_shuffled", "not tested"),
)


def claim_measure(results: Results, claim: Claim, teacher: str) -> Measure | None:
    """None if the config lacks a method that the claim is about."""
    score = partial(claim.score, results) if claim.score else None
    sides = [results.student(method, teacher) for method in (claim.better, claim.worse) if method]
    measures = [measured(results, series, score) for series in sides if series]
    if len(measures) < len(sides):
        return None
    return difference(*measures) if claim.worse else measures[0]


def claims_table(results: Results) -> Table:
    datasets = results.datasets.names
    compared = [name for name in datasets if name in paper.DATASETS] or list(paper.DATASETS)
    table = Table(
        "claims",
        "The paper's claims",
        ["Claim", "Paper", "Ours", "95% interval", "Verdict", "Seeds", "Unit"],
        group_heading="Teacher",
        notes=[
            "Each figure is signed so that a positive value favours the claim. Ours is averaged "
            f"over the folds of {', '.join(map(dataset_title, datasets))} within each seed. "
            "The interval is a paired t-interval across seeds. Folds of one seed are not "
            "independent repeats, so with one seed every verdict is inconclusive.",
            "Supported and contradicted mean that the interval lies wholly above or below zero. "
            "There is no correction for testing several claims.",
            f"The paper's accuracy figures are for {', '.join(map(dataset_title, compared))}. "
            "Drift is the mean weight in the last interval of training less that in the first. AUC "
            "is on source-validation images. The last two claims are our controls.",
        ],
    )
    if partial_sets := [dataset_title(name) for name in datasets if results.is_partial(name)]:
        table.preface.append(f"Only some domains of {', '.join(partial_sets)} were held out.")
    for teacher in results.teachers:
        for claim in CLAIMS:
            measure = claim_measure(results, claim, teacher)
            ours = estimate(results, measure, datasets) if measure else None
            theirs = claim.paper or _paper_gain(
                claim, paper.nearest_teacher(results, teacher), compared
            )
            table.add([claim.text, theirs, *_findings(claim, ours), claim.unit], group=teacher)
    return table


def _paper_gain(claim: Claim, teacher: str, datasets: Sequence[str]) -> str:
    def mean(method: str | None) -> float:
        assert method is not None
        figures = (paper.published("student", method, teacher, d, paper.AVERAGE) for d in datasets)
        return fmean(figure for figure in figures if figure is not None)

    return f"{mean(claim.better) - mean(claim.worse):+.1f} ({paper.TEACHERS[teacher]})"


def _findings(claim: Claim, ours: Estimate | None) -> Iterator[Cell]:
    if ours is None:
        yield from (None, "a method it needs isn't in the config", "inconclusive", None)
        return
    digits = 2 if claim.unit == POINTS else 3
    yield None if ours.mean is None else f"{ours.mean:+.{digits}f}"
    if ours.interval:
        yield "[{:+.{d}f}, {:+.{d}f}]".format(*ours.interval, d=digits)
    else:
        yield "one seed" if ours.values else "no complete seed"
    yield ours.verdict
    yield f"{len(ours.values)} of {ours.planned}"

"""The paper's claims and our two controls, each as a paired difference that should be positive."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import fmean

from readout_kd.analysis import published as paper
from readout_kd.analysis.forecasts import forecaster_auc, weight_drift
from readout_kd.analysis.paired import POINTS, PROTOCOL, VerdictTable, gains, interval_notes
from readout_kd.analysis.paper_tables import dataset_heading, not_a_reproduction
from readout_kd.analysis.results import Results, Series, dataset_title
from readout_kd.analysis.scope import Scope
from readout_kd.analysis.statistics import Estimate, difference, estimate, measured
from readout_kd.analysis.table import Table
from readout_kd.spec.records import RunRecord

MAIN_GAIN = ("kd_f_adj", "kd")


@dataclass(frozen=True)
class Claim:
    text: str
    better: str
    worse: str | None
    # What the paper says, where its tables have no such difference.
    paper: str | None = None
    # The effect's size in the paper: the difference of two methods in its tables, or a number.
    size: tuple[str, str] | float | None = None
    unit: str = POINTS
    # For a claim that isn't about accuracy.
    score: Callable[[Results, RunRecord], float | None] | None = None


CLAIMS = (
    Claim("KD beats ERM", "kd", "erm", size=("kd", "erm")),
    Claim("KD beats the best DG algorithm", "kd", "best_dg", size=("kd", "best_dg")),
    Claim("KD+F+ADJ beats KD", "kd_f_adj", "kd", size=MAIN_GAIN),
    Claim("Unadjusted KD+F is worse than KD", "kd", "kd_f", "stated; figure not legible"),
    Claim(
        "Unadjusted weights drift toward 1",
        "kd_f",
        None,
        "shown in Figure 3",
        unit="mean weight",
        score=weight_drift,
    ),
    Claim(
        "Uncertainty features raise AUC",
        "kd_f_adj",
        "kd_f_adj_no_uncertainty",
        "+26% AUC",
        # The least that "+26%" can mean: that share of an AUC at chance.
        size=0.26 * 0.5,
        unit="AUC",
        score=forecaster_auc,
    ),
    Claim("KD+F+ADJ beats constant weights", "kd_f_adj", "kd_constant", "not tested", MAIN_GAIN),
    Claim("KD+F+ADJ beats shuffled weights", "kd_f_adj", "kd_shuffled", "not tested", MAIN_GAIN),
)


def tested_claims(results: Results, teacher: str) -> Iterator[tuple[Claim, list[Series]]]:
    """Those whose methods the config has at the paper's settings, with these entries."""
    for claim in CLAIMS if Scope.NEW_DOMAIN in results.pools else ():
        methods = [method for method in (claim.better, claim.worse) if method]
        sides = [series for method in methods if (series := results.paper_entry(method, teacher))]
        if len(sides) == len(methods):
            yield claim, sides


def claim_scores(
    results: Results, claim: Claim, sides: list[Series], datasets: Sequence[str]
) -> dict[str, Estimate]:
    if claim.score is None:
        return gains(results, sides[0], sides[1], datasets)
    measures = [measured(results, series, partial(claim.score, results)) for series in sides]
    measure = difference(*measures) if claim.worse else measures[0]
    return {PROTOCOL: estimate(results, measure, datasets)}


def claims_table(results: Results) -> Table:
    datasets = results.pools.get(Scope.NEW_DOMAIN, [])
    claims = VerdictTable(
        "claims", "The paper's claims", ["Claim", "Paper"], "Ours", of_claims=True
    )
    for teacher in results.teachers:
        for claim, sides in tested_claims(results, teacher):
            size = claim.size
            if isinstance(size, tuple):
                size = paper_gain(results, teacher, *size)
            model = paper.TEACHERS[paper.nearest_teacher(results, teacher)]
            theirs = claim.paper or f"{size:+.1f} ({model})"
            scores = claim_scores(results, claim, sides, datasets)
            claims.add([claim.text, theirs], scores, teacher, size, claim.unit)
    table = claims.table
    table.preface = [*results.status.notices, *claims_reach(results)]
    if table.rows:
        table.notes = [
            "A positive figure favours the claim. Points are of accuracy on a new domain, over the "
            f"folds of {', '.join(dataset_heading(results, name) for name in datasets)}. AUC is on "
            "same-domain validation images. Drift is the mean weight in the last interval of "
            "training less that in the first.",
            "Supported and contradicted mean that the interval lies wholly above or below zero. "
            "Smaller than claimed means that it contains zero and lies wholly below the paper's "
            "effect. Claims marked “not tested” are our controls, held to the paper's gain of "
            "KD+F+ADJ over KD. “+26% AUC” is taken as 0.13, the least that it can mean. The "
            f"paper's accuracies are for {', '.join(map(dataset_title, _compared(results)))}.",
            *interval_notes(results),
        ]
    return table


def claims_reach(results: Results) -> list[str]:
    """How far this experiment's verdicts speak for the paper."""
    sentences = not_a_reproduction(results)
    if Scope.NEW_DOMAIN not in results.pools:
        return [*sentences, "The paper's claims are about new domains, and none is held out here."]
    if sentences:
        sentences = [f"{sentences[0]} The verdicts below are about this experiment only."]
    else:
        departures = {
            departure: None
            for dataset in results.datasets.names
            for teacher in results.teachers_or_none
            if dataset in paper.DATASETS
            for departure in paper.departures(results, dataset, teacher)
        }
        sentences = [f"Differences from the paper's protocol: {'; '.join(departures) or 'none'}."]
    needed = {method for claim in CLAIMS for method in (claim.better, claim.worse)}
    changed = [
        entry.label
        for entry in results.experiment.methods
        if entry.method in needed and not results.paper_entry(entry.method, None)
    ]
    if changed:
        sentences.append(
            "A claim needs its methods at the paper's settings, so none rests on these entries, "
            f"which have settings of their own: {', '.join(changed)}."
        )
    return sentences


def paper_gain(results: Results, teacher: str, better: str, worse: str) -> float:
    """In the paper's tables, on the domains that this experiment holds out."""
    theirs = paper.nearest_teacher(results, teacher)

    def accuracy(method: str, dataset: str) -> float:
        domains = results.held_out(dataset) if results.is_partial(dataset) else []
        figures = [paper.published("student", method, theirs, dataset, d) for d in domains]
        if not figures or None in figures:
            figures = [paper.published("student", method, theirs, dataset, paper.AVERAGE)]
        return fmean(figure for figure in figures if figure is not None)

    return fmean(accuracy(better, name) - accuracy(worse, name) for name in _compared(results))


def _compared(results: Results) -> Sequence[str]:
    datasets = results.pools.get(Scope.NEW_DOMAIN, [])
    return [name for name in datasets if name in paper.DATASETS] or paper.DATASETS

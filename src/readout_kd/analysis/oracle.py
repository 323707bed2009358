"""DomainBed's oracle selection. No other table, and no selection or export, reads these scores."""

from collections.abc import Iterator
from functools import partial

from readout_kd.analysis.paper_tables import by_domain, domain_headings, pool_notes, spread_note
from readout_kd.analysis.results import Results, Series, dataset_title
from readout_kd.analysis.scope import Scope
from readout_kd.analysis.table import Table
from readout_kd.spec.settings import Fold
from readout_kd.util.names import slug

WARNING = (
    "Oracle selection has help from the held-out domain, so these are not scores on a new domain. "
    "Compare them only with other oracle figures."
)
RULE = (
    "As in DomainBed, each trial is taken at its last step. The one with the best accuracy on 20% "
    "of the held-out domain is scored on the other 80%, so with one trial nothing is chosen. A "
    "student's teacher is still selected by source validation. The weights are never averaged, "
    "even for a method that averages them, such as SWAD."
)


def oracle_tables(results: Results) -> Iterator[Table]:
    scored = {s.fold.dataset for s, r in results.records.items() if r.oracle_test_acc is not None}
    for dataset in results.pools.get(Scope.NEW_DOMAIN, []):
        if dataset not in scored:
            continue
        table = Table(
            f"oracle_selection_{slug(dataset)}",
            f"Oracle selection: accuracy (%) on {dataset_title(dataset)}",
            ["Method", *domain_headings(results, dataset)],
            preface=[WARNING],
            notes=[RULE, f"{spread_note(results)} Runs stored without these scores are missing."],
        )
        table.notes += pool_notes(results, [dataset])
        for teacher in [None, *results.teachers]:
            for series in results.series("teacher", teacher) + results.series("student", teacher):
                cells = by_domain(results, partial(_oracle_score, results, series), dataset)
                table.add([results.full_title(series), *cells], teacher)
        yield table


def _oracle_score(results: Results, series: Series, fold: Fold) -> float | None:
    trials = [run for run in results.trials(series, fold) if run.failure is None]
    if not trials or any(run.oracle_val_acc is None for run in trials):
        return None
    return max(trials, key=lambda run: run.oracle_val_acc or 0).oracle_test_acc

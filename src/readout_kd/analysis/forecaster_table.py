"""How well the forecaster had learned. A claim about its weights says little if it hadn't."""

from collections.abc import Callable, Iterator
from functools import partial

from readout_kd.analysis.forecasts import confidence_auc, forecaster_auc, weight_spread
from readout_kd.analysis.paper_tables import dataset_heading, spread_note
from readout_kd.analysis.results import Results
from readout_kd.analysis.statistics import estimate, measured
from readout_kd.analysis.table import Table
from readout_kd.spec.entries import has_forecaster
from readout_kd.spec.records import RunRecord


def forecaster_tables(results: Results) -> Iterator[Table]:
    scope, datasets = results.first_pool
    scores: dict[str, Callable[[Results, RunRecord], float | None]] = {
        f"AUC, {title.lower()}": partial(forecaster_auc, split=split)
        for split, title in scope.splits.items()
    }
    scores |= {"Student's own AUC": confidence_auc, "Spread of weights": weight_spread}
    table = Table(
        "forecaster",
        "How well the forecaster had learned",
        ["Method", *scores],
        digits=3,
        notes=[
            "AUC is how well the forecaster tells which images the student gets right, at the "
            "chosen checkpoint: 0.5 is chance, and 1 is perfect. The student's own AUC uses its "
            "top probability in place of the forecast, on the same validation images. The spread "
            "is the deviation of the teacher's weight in the last interval of training. With an "
            "AUC near chance or a spread near zero, the forecaster has little to contribute.",
            f"On {', '.join(dataset_heading(results, name) for name in datasets)}. "
            f"{spread_note(results)} A student that is always right has no AUC.",
        ],
    )
    for teacher in results.teachers:
        for series in results.series("student", teacher):
            if has_forecaster(results.method(series)):
                measures = [measured(results, series, partial(s, results)) for s in scores.values()]
                cells = [estimate(results, measure, datasets) for measure in measures]
                table.add([results.title(series), *cells], teacher)
    if table.rows:
        yield table

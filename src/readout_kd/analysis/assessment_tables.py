"""The tables that show what a model gets wrong, and when to trust it."""

import numpy as np

from readout_kd.analysis.assessment import Assessment
from readout_kd.analysis.calibration import at_least, calibration_error
from readout_kd.analysis.choice import chooses_by_validation, scored_answers, students
from readout_kd.analysis.metrics import Answers, Score
from readout_kd.analysis.results import Results
from readout_kd.analysis.scope import Scope
from readout_kd.analysis.table import Cell, Table
from readout_kd.util.names import slug

THRESHOLDS = (0, 0.5, 0.7, 0.9, 0.99)
MAX_CONFUSIONS = 10
TABLE_NAMES = ("domains", "recall", "confusions", "thresholds", "candidates")
SCORES = ["Images", "Accuracy", "95% interval", "Balanced accuracy", "Its 95% interval"]


def assessment_tables(results: Results, found: Assessment) -> dict[str, Table]:
    tables = [
        domain_table(found),
        recall_table(found),
        _confusions(found),
        threshold_table(results, found),
        _candidates(results, found),
    ]
    return dict(zip(TABLE_NAMES, tables, strict=True))


def domain_table(found: Assessment) -> Table:
    columns = ["Domain", *SCORES, "Commonest class"]
    table = _table(found, "domains", f"Scores (%) {found.scope.phrase}", columns)
    rows = [(found.domains[index], own) for index, own in found.answers.by_domain.items()]
    if len(rows) > 1:
        rows.append(("Mean of the domains", found.answers))
    for name, own in rows:
        table.add([name, *_scores(own), own.commonest[1].accuracy.value])
    return table


def recall_table(found: Assessment, most: int | None = None) -> Table:
    by_domain = found.answers.by_domain if len(found.answers.by_domain) > 1 else {}
    columns = ["Class", "Images", "Recall", *(found.domains[index] for index in by_domain)]
    title = (
        f"Recall (%) {found.scope.phrase}, from the worst of {len(found.answers.recall)} classes"
    )
    table = _table(found, "recall", title, columns)
    table.notes.append("Recall is the share of a class's images that get that class.")
    if by_domain:
        table.notes.append("Each domain's number of images is in brackets.")
    recalls = sorted(found.answers.recall.items(), key=lambda item: item[1][0])
    for label, (recall, images) in recalls[:most]:
        cells = (own.recall.get(label) for own in by_domain.values())
        texts = (cell and f"{cell[0]:.0f} ({cell[1]:,})" for cell in cells)
        table.add([found.classes[label], images, recall, *texts])
    if len(table.rows) < len(recalls):
        table.notes.append(f"These are the worst {most} of {len(recalls)} classes.")
    return table


def threshold_table(results: Results, found: Assessment) -> Table:
    columns = ["Least probability", "Answered (%)", "Right, of those (%)", "Images"]
    table = _table(found, "thresholds", "Leaving doubtful images unanswered", columns)
    temperature = found.temperature or 1
    for threshold in THRESHOLDS:
        kept = at_least(found.answers, temperature, threshold)
        cells: list[Cell] = [kept.share, kept.accuracy, kept.images] if kept else [0.0, None, 0]
        table.add([f"{threshold:g}", *cells])
    table.notes = [
        f"The figures are {found.scope.phrase}. The option --min-probability applies a threshold.",
        _calibration_note(results, found),
        "An image of a class that the model doesn't know can still get a high probability.",
    ]
    return table


def _calibration_note(results: Results, found: Assessment) -> str:
    before = f"{calibration_error(found.answers, 1):.1f}"
    if found.temperature is None:
        return f"Probabilities aren't calibrated. They are off by {before} points on average."
    by_validation = chooses_by_validation(results, found.dataset)
    fitted_to = "same-domain validation images"
    if not by_validation or found.scope is Scope.VALIDATION:
        fitted_to = "these very images, which flatters the figures a little"
    return (
        f"Probabilities are calibrated with a temperature of {found.temperature:g}, fitted to "
        f"{fitted_to}. They are off by {calibration_error(found.answers, found.temperature):.1f} "
        f"points on average, and by {before} without calibration."
    )


def _confusions(found: Assessment) -> Table:
    columns = ["Class", "Taken for", "Times", "Share of the class (%)"]
    table = _table(found, "confusions", "The commonest mistakes", columns)
    counts = found.answers.confusion(len(found.classes))
    totals = counts.sum(1)
    np.fill_diagonal(counts, 0)
    for place in np.argsort(-counts, axis=None, kind="stable")[:MAX_CONFUSIONS]:
        label, answer = divmod(int(place), len(counts))
        if times := int(counts[label, answer]):
            share = float(100 * times / totals[label])
            table.add([found.classes[label], found.classes[answer], times, share])
    return table


def _candidates(results: Results, found: Assessment) -> Table:
    title = f"Every entry's scores (%) {found.scope.phrase}"
    table = _table(found, "candidates", title, ["Entry", *SCORES])
    teachers = [s for teacher in results.teachers for s in results.series("teacher", teacher)]
    for series in sorted([*students(results), *teachers], key=lambda s: s.teacher or ""):
        if answers := scored_answers(results, series, found.dataset):
            table.add([results.full_title(series), *_scores(answers)], series.teacher)
    if found.export and found.export[1].get("int8"):
        table.notes.append("These are the float models, so the export's may differ a little.")
    return table


def _scores(answers: Answers) -> list[Cell]:
    def cells(score: Score) -> list[Cell]:
        return [score.value, f"{score.low:.1f} to {score.high:.1f}"]

    return [answers.images, *cells(answers.accuracy), *cells(answers.balanced_accuracy)]


def _table(found: Assessment, name: str, title: str, columns: list[str]) -> Table:
    return Table(f"{name}_{slug(found.dataset)}", title, columns)

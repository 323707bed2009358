"""Which student to ship, and at what temperature. A dataset's own test split has no say."""

import math
from pathlib import Path
from typing import NamedTuple

import numpy as np

from readout_kd.analysis.calibration import fit_temperature
from readout_kd.analysis.metrics import Answers
from readout_kd.analysis.results import Results, Series
from readout_kd.analysis.scope import Scope
from readout_kd.plan.grid import TeacherFold
from readout_kd.plan.products import export_basis
from readout_kd.spec.entries import takes_unlabelled
from readout_kd.spec.frozen import FROZEN
from readout_kd.spec.records import RECORD
from readout_kd.spec.scores import ROUNDING
from readout_kd.util.files import write_json


class Choice(NamedTuple):
    series: Series
    # The entry whose scores stand for it. That is another if it has no held-out folds of its own.
    scored: Series
    temperature: float
    # How many entries it was chosen from.
    among: int


def students(results: Results) -> list[Series]:
    return [s for teacher in [None, *results.teachers] for s in results.series("student", teacher)]


def scored_answers(results: Results, series: Series, dataset: str) -> Answers | None:
    """On the held-out domains or, where there are none, those of the first seed's model."""
    if (scope := results.scope(dataset)) is not Scope.NEW_DOMAIN:
        return _final_answers(results, series, dataset, scope.split)
    saved = [results.predictions(run) for run in results.whole_seeds(series, dataset)]
    return Answers.from_predictions(saved, "test") if saved else None


def chooses_by_validation(results: Results, dataset: str) -> bool:
    splits = results.datasets.descriptions.get(dataset, {}).get("splits", {})
    has_test_split = any(own.get("test") for own in splits.values())
    return has_test_split or results.scope(dataset) is not Scope.NEW_DOMAIN


def choose(results: Results, dataset: str, candidates: list[Series]) -> Choice | None:
    """By balanced accuracy. None if no candidate has a score.

    No score shows what unlabelled images add. An entry that has them wins unless its teacher,
    which labels them, is clearly worse than the best of the others, or no better than chance.
    """
    candidates = _in_config_order(results, candidates)
    if results.experiment.final:
        candidates = [s for s in candidates if results.run(s, results.plan.final_fold(dataset))]
    adapted = [series for series in candidates if takes_unlabelled(results.method(series))]
    best = _best(results, dataset, [series for series in candidates if series not in adapted])
    for series in adapted:
        teacher = _teachers_answers(results, series, dataset)
        if not best or not teacher or _labels_well(teacher, best[1]):
            return _adapted(results, dataset, series, len(candidates))
    return best and Choice(best[0], best[0], fit_temperature(best[1]), len(candidates))


def export_choice(results: Results, folder: Path) -> Choice | None:
    """For the folder of a final model's export."""
    specs = results.plan.exports[folder]
    candidates = dict.fromkeys(Series(spec.role, spec.label, spec.teacher) for spec in specs)
    return choose(results, specs[0].fold.dataset, list(candidates))


def write_choice(results: Results, folder: Path, path: Path) -> None:
    """For the export job, which needs no more of the results than this."""
    fold, choice = results.plan.exports[folder][0].fold, export_choice(results, folder)
    run = choice and results.run(choice.series, fold)
    chosen = {
        "trials": [str(results.plan.folder(run.settings) / RECORD)] if run else [],
        "temperature": choice and choice.temperature,
        "basis": export_basis(results.plan, results.records, folder),
    }
    write_json(path, chosen)


def final_teacher(results: Results, teacher: str, dataset: str) -> Series | None:
    """The candidate that taught the final model."""
    teacher_fold = TeacherFold(results.plan.final_fold(dataset), teacher)
    winner = teacher_fold in results.plan.candidates and results.status.winner(teacher_fold)
    return Series("teacher", winner.settings.label, teacher) if winner else None


def _in_config_order(results: Results, among: list[Series]) -> list[Series]:
    """Order settles near ties, and the export and the report must settle them alike."""
    labels = [entry.label for entry in results.experiment.methods]
    teachers = [None, *results.teachers]
    return sorted(among, key=lambda own: (labels.index(own.label), teachers.index(own.teacher)))


def _deciding_answers(results: Results, series: Series, dataset: str) -> Answers | None:
    if not chooses_by_validation(results, dataset):
        return scored_answers(results, series, dataset)
    if final := _final_answers(results, series, dataset, "val"):
        return final
    saved = [results.predictions(run) for run in results.whole_seeds(series, dataset)]
    return Answers.from_predictions(saved, "val") if saved else None


def _final_answers(results: Results, series: Series, dataset: str, split: str) -> Answers | None:
    run = results.run(series, results.plan.final_fold(dataset))
    saved = results.predictions(run) if run else None
    return None if saved is None else Answers.from_predictions([saved], split)


def _best(results: Results, dataset: str, among: list[Series]) -> tuple[Series, Answers] | None:
    """The first that is within one standard error of the highest, so that noise decides less."""
    found = [(s, own) for s in among if (own := _deciding_answers(results, s, dataset))]
    if not found:
        return None
    top = max((own for _, own in found), key=lambda own: own.balanced_accuracy.value)

    def is_close(own: Answers) -> bool:
        # Only the images that one gets right and the other wrong bear on their difference.
        differ = np.mean(own.right != top.right) if np.array_equal(own.row, top.row) else 0
        gap = top.balanced_accuracy.value - own.balanced_accuracy.value
        return gap <= 100 * math.sqrt(differ / own.images) + ROUNDING

    return next(pair for pair in found if is_close(pair[1]))


def _labels_well(teacher: Answers, student: Answers) -> bool:
    own, (_, always) = teacher.balanced_accuracy, teacher.commonest
    beats_chance = own.value > always.balanced_accuracy.value + ROUNDING
    return beats_chance and own.high >= student.balanced_accuracy.value


def _teachers_answers(results: Results, student: Series, dataset: str) -> Answers | None:
    teacher = final_teacher(results, student.teacher or "", dataset)
    return teacher and _deciding_answers(results, teacher, dataset)


def _adapted(results: Results, dataset: str, series: Series, among: int) -> Choice:
    scored = series
    if results.scope(dataset) is Scope.NEW_DOMAIN:
        alike = [s for s in students(results) if results.method(s) not in FROZEN and s != series]
        scored, _ = _best(results, dataset, _in_config_order(results, alike)) or (series, None)
    by_validation = chooses_by_validation(results, dataset)
    answers = _deciding_answers(results, series if by_validation else scored, dataset)
    return Choice(series, scored, fit_temperature(answers) if answers else 1, among)

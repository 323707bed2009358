"""The candidate whose algorithm `best_dg` runs, and the settings that it runs it with."""

from collections.abc import Iterable

from readout_kd.config.experiment import Experiment
from readout_kd.plan.search import draw_trial
from readout_kd.spec.frozen import FROZEN
from readout_kd.spec.records import RunRecord, best_by_validation
from readout_kd.spec.settings import RunSpec, Training


def followed_run(candidates: Iterable[RunRecord]) -> RunRecord | None:
    """The best that was fine-tuned. Without one it is the winner, for which ERM stands in."""
    candidates = list(candidates)
    fine_tuned = (run for run in candidates if run.settings.method not in FROZEN)
    return best_by_validation(fine_tuned) or best_by_validation(candidates)


def winner_train(experiment: Experiment, student: RunSpec, winner: RunSpec) -> Training:
    """The student's, with the winning entry's overrides beneath those of its own entry."""
    dataset = student.fold.dataset
    (teacher,) = (entry for entry in experiment.teachers if entry.label == student.teacher)
    (won,) = (one for one in experiment.candidates(teacher, dataset) if one.label == winner.label)
    (own,) = (entry for entry in experiment.methods if entry.label == student.label)
    drawn, _ = draw_trial(student.fold, student.method, student.trial)
    return experiment.training(dataset, drawn, experiment.student.train, won.train, own.train)

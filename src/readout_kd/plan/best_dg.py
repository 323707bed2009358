"""The settings with which `best_dg` runs the algorithm that won."""

from readout_kd.config.experiment import Experiment
from readout_kd.plan.search import draw_trial
from readout_kd.spec.settings import RunSpec, Training


def winner_train(experiment: Experiment, student: RunSpec, winner: RunSpec) -> Training:
    """The student's, with the winning entry's overrides beneath those of its own entry."""
    dataset = student.fold.dataset
    (teacher,) = (entry for entry in experiment.teachers if entry.label == student.teacher)
    (won,) = (one for one in experiment.candidates(teacher, dataset) if one.label == winner.label)
    (own,) = (entry for entry in experiment.methods if entry.label == student.label)
    drawn, _ = draw_trial(student.fold, student.method, student.trial)
    return experiment.training(dataset, drawn, experiment.student.train, won.train, own.train)

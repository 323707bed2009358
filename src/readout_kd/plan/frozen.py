"""Refusing, before any job, a frozen teacher whose classes aren't the dataset's."""

from collections.abc import Iterable, Mapping

from readout_kd.plan.datasets import DatasetStatus
from readout_kd.spec.classifiers import matching_outputs
from readout_kd.spec.clip_models import class_texts
from readout_kd.spec.frozen import FROZEN, ClassifierOptions, ZeroShotOptions
from readout_kd.spec.model_files import weights_file
from readout_kd.spec.settings import RunSpec


def check_classes(runs: Iterable[RunSpec], datasets: Mapping[str, DatasetStatus]) -> None:
    """A built-in dataset's are unknown until it is decoded. The teacher's job checks them then."""
    for dataset, weights, options in dict.fromkeys(
        (run.fold.dataset, run.weights, run.options) for run in runs if run.method in FROZEN
    ):
        if not (classes := datasets[dataset].class_names):
            continue
        if isinstance(options, ZeroShotOptions):
            class_texts(options, classes)
        elif isinstance(options, ClassifierOptions) and (file := weights_file(weights)):
            matching_outputs(file, options.classes, classes)

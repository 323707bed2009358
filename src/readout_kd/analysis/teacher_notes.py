"""What a reader must know about how the teachers behind a score came about."""

from collections.abc import Collection

from readout_kd.analysis.results import Results, dataset_title
from readout_kd.spec.catalog import BEST_DG
from readout_kd.spec.frozen import AS_IS, FROZEN

CLASSIFIER = (
    "A classifier that is used as it is was trained beforehand. If it learnt from these images, "
    "its validation score is too high. If it learnt from a held-out domain, so is every score that "
    "it had a part in; that is checked only for models that readout-kd saved."
)
FOLLOWS = (
    "Best DG never follows a frozen teacher. It uses the algorithm of the best fine-tuned "
    "candidate, or ERM if there is none."
)


def teacher_notes(
    results: Results, teachers: Collection[str | None], datasets: list[str]
) -> list[str]:
    methods = {
        spec.method
        for spec in results.plan.runs
        if spec.teacher in teachers and spec.fold.dataset in datasets
    }
    follows = BEST_DG in methods and not methods.isdisjoint(FROZEN)
    frozen = [CLASSIFIER] * (AS_IS in methods) + [FOLLOWS] * follows
    return _pin_notes(results, teachers, datasets) + frozen


def _pin_notes(
    results: Results, teachers: Collection[str | None], datasets: list[str]
) -> list[str]:
    experiment = results.experiment
    pins = [
        f"{teacher.label} on {dataset_title(dataset)} to {pinned}"
        for teacher in experiment.teachers
        for dataset in datasets
        if teacher.label in teachers and (pinned := experiment.pinned(teacher, dataset))
    ]
    if not pins:
        return []
    return [
        f"The config pins teachers instead of selecting them: {'; '.join(pins)}. The paper's own "
        "picks were made by held-out accuracy, so pinning them inherits that leak."
    ]

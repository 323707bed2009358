"""The least that a teacher must do before a student is distilled from it."""

from pathlib import Path

import numpy as np

from readout_kd.batches.store import ImageStore
from readout_kd.errors import UserError
from readout_kd.spec.frozen import AS_IS, FROZEN, LINEAR_PROBE
from readout_kd.spec.model_files import weights_file
from readout_kd.spec.records import PREDICTIONS, RECORD, RunRecord
from readout_kd.spec.scores import ROUNDING, mean_accuracy


def require_useful_teacher(folder: Path, store: ImageStore) -> None:
    """On source validation it must beat always giving the same answer."""
    teacher = RunRecord.read(folder / RECORD)
    spec = teacher.settings
    if spec.train.balance_classes and _recall_beats_chance(folder):
        return  # It gives up accuracy on a common class to find the rare ones.
    rows = store.validation_rows(spec.fold, spec.train.max_scored)
    labels, domains = store.labels[rows], store.domain_of_row[rows]
    shares = [
        np.bincount(own := labels[domains == domain], minlength=len(store.classes)) / len(own)
        for domain in np.unique(domains)
    ]
    # Each domain counts equally, as in the teacher's score.
    constant = 100 * np.mean(shares, axis=0)
    if (teacher.val_acc or 0) > constant.max() + ROUNDING:
        return
    advice = f"Train it for longer, or add other candidates, such as `{LINEAR_PROBE}`."
    if spec.method in FROZEN:
        advice = "Add a candidate that is fine-tuned, such as `erm`, or try another model."
    elif weights_file(spec.weights):
        advice += f" Fine-tuning gives {spec.weights} a new head, whereas `{AS_IS}` keeps its own."
    raise UserError(
        f"The teacher {spec.teacher} has nothing to teach. Its best candidate, {spec.name}, scores "
        f"{teacher.val_acc:.1f}% on source validation, and always answering "
        f"'{store.classes[constant.argmax()]}' scores {constant.max():.1f}%. No student is "
        f"distilled from it. {advice}"
    )


def _recall_beats_chance(folder: Path) -> bool:
    saved = np.load(folder / PREDICTIONS)
    labels = saved["val_label"]
    recall = mean_accuracy(saved["val_prediction"] == labels, labels)
    return recall > 100 / len(np.unique(labels)) + ROUNDING

"""What a run's stored predictions say about its forecaster and its readouts."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.metrics import auc, roc_curve

from readout_kd.analysis.results import Results
from readout_kd.spec.records import RunRecord
from readout_kd.spec.scores import mean_accuracy

SPLITS = {"val": "Source validation", "test": "Held-out domain"}

Curve = tuple[NDArray[np.float64], NDArray[np.float64]]


def forecaster_roc(results: Results, run: RunRecord, split: str) -> Curve | None:
    """False and true positive rates. Undefined if the student is always right, or never."""
    saved = results.predictions(run)
    if saved is None:
        return None
    correct = saved[f"{split}_prediction"] == saved[f"{split}_label"]
    if correct.all() or not correct.any():
        return None
    return roc_curve(correct, saved[f"{split}_forecast"])[:2]


def forecaster_auc(results: Results, run: RunRecord, split: str = "val") -> float | None:
    curve = forecaster_roc(results, run, split)
    return float(auc(*curve)) if curve else None


def weight_drift(results: Results, run: RunRecord) -> float | None:
    """The mean weight in the last interval of training, less that in the first."""
    history = results.history(run)
    if history is None or len(weights := history["weight"].dropna()) < 2:
        return None
    return float(weights.iloc[-1] - weights.iloc[0])


def readout_accuracy(saved: Any, split: str) -> NDArray[np.float64]:
    """In percent: each readout, then the student's own classifier. Domains weigh equally."""
    predicted = np.column_stack([saved[f"{split}_readouts"], saved[f"{split}_prediction"]])
    correct, domains = predicted == saved[f"{split}_label"][:, None], saved[f"{split}_domain"]
    return np.array([mean_accuracy(column, domains) for column in correct.T])

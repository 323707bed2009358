"""What a run's stored predictions say about its forecaster and its readouts."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import log_softmax
from sklearn.metrics import auc, roc_curve

from readout_kd.analysis.results import Results
from readout_kd.spec.records import RunRecord
from readout_kd.spec.scores import mean_accuracy

Curve = tuple[NDArray[np.float64], NDArray[np.float64]]


def forecaster_roc(results: Results, run: RunRecord, split: str) -> Curve | None:
    return _roc(results.predictions(run), split, lambda saved: saved[f"{split}_forecast"])


def forecaster_auc(results: Results, run: RunRecord, split: str = "val") -> float | None:
    return _area(forecaster_roc(results, run, split))


def confidence_auc(results: Results, run: RunRecord) -> float | None:
    """What the student's own top probability tells, as a yardstick for the forecaster."""

    def confidence(saved: Any) -> Any:
        return log_softmax(saved["val_logits"].astype(float), axis=1).max(1)

    return _area(_roc(results.predictions(run), "val", confidence))


def _roc(saved: Any, split: str, signal: Callable[[Any], Any]) -> Curve | None:
    """False and true positive rates. Undefined if the student is always right, or never."""
    if saved is None:
        return None
    correct = saved[f"{split}_prediction"] == saved[f"{split}_label"]
    if correct.all() or not correct.any():
        return None
    return roc_curve(correct, signal(saved))[:2]


def _area(curve: Curve | None) -> float | None:
    return float(auc(*curve)) if curve else None


def weight_spread(results: Results, run: RunRecord) -> float | None:
    """The weights' deviation in the last interval of training."""
    history = results.history(run)
    if history is None or "weight_std" not in history:
        return None
    return float(history["weight_std"].dropna().iloc[-1])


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

"""Making a probability say how often the answer is right, and measuring whether it does."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax

from readout_kd.analysis.metrics import Answers, probabilities

BINS = 10
COLDEST, HOTTEST = 0.02, 50


class Bin(NamedTuple):
    """Answers of like probability. The first three are in percent."""

    probability: float
    accuracy: float
    share: float
    images: int


def fit_temperature(answers: Answers) -> float:
    """The divisor of the logits that makes the labels likeliest (Guo et al., 2017)."""
    logits, rows = answers.logits.astype(np.float64), np.arange(len(answers.label))
    # As in Platt's scaling. Without it, a few answers that are all right would claim certainty.
    doubt = 1 / (answers.images + 2)

    def loss(log_temperature: float) -> float:
        logs = log_softmax(logits / math.exp(log_temperature), axis=1)
        smoothed = (1 - doubt) * logs[rows, answers.label] + doubt * logs.mean(1)
        return -float(answers.shares @ smoothed)

    best = minimize_scalar(loss, bounds=(math.log(COLDEST), math.log(HOTTEST))).x
    return float(f"{math.exp(best):.4g}")


def reliability(answers: Answers, temperature: float) -> list[Bin]:
    """The bins of equal width that hold any answers."""
    top = probabilities(answers.logits, temperature).max(1)
    places = np.minimum(BINS - 1, (top * BINS).astype(int))
    return [_bin(answers, top, places == place) for place in np.unique(places)]


def calibration_error(answers: Answers, temperature: float) -> float:
    """The mean gap between a bin's probability and its accuracy, in points."""
    bins = reliability(answers, temperature)
    return sum(own.share * abs(own.accuracy - own.probability) for own in bins) / 100


def at_least(answers: Answers, temperature: float, threshold: float) -> Bin | None:
    """The answers whose probability reaches the threshold, if there are any."""
    top = probabilities(answers.logits, temperature).max(1)
    return _bin(answers, top, top >= threshold) if top.max() >= threshold else None


def _bin(answers: Answers, top: NDArray[np.float32], inside: NDArray[np.bool_]) -> Bin:
    shares = answers.shares[inside]
    return Bin(
        probability=100 * float(np.average(top[inside], weights=shares)),
        accuracy=100 * float(np.average(answers.right[inside], weights=shares)),
        share=100 * float(shares.sum()),
        images=len(np.unique(answers.row[inside])),
    )

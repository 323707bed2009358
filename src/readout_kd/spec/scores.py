"""Accuracy as every score defines it, for training and analysis alike."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

# In points: two sums of the same shares may round differently.
ROUNDING = 1e-6


def share_by_domain(correct: NDArray[np.bool_], domains: NDArray[Any]) -> dict[int, float]:
    """The share of each domain's images that are right, by the domain's index."""
    return {int(domain): float(correct[domains == domain].mean()) for domain in np.unique(domains)}


def mean_accuracy(correct: NDArray[np.bool_], domains: NDArray[Any]) -> float:
    """In percent. Each domain counts equally, whatever its size."""
    return 100 * float(np.mean(list(share_by_domain(correct, domains).values())))

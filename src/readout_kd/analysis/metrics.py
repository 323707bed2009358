"""Scores of a classifier's answers, with their intervals. All are in percent."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from functools import cached_property
from statistics import NormalDist
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from readout_kd.spec.scores import ROUNDING

Indices = NDArray[np.int64]

_Z = NormalDist().inv_cdf(0.975)


class Score(NamedTuple):
    value: float
    # Its 95% interval, for chance in which images were drawn.
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.value:.1f}% (95% interval {self.low:.1f} to {self.high:.1f})"


@dataclass(frozen=True)
class Answers:
    """Each domain counts equally in their scores, whatever its size."""

    label: Indices
    prediction: Indices
    domain: Indices
    # Which image it is. With several seeds, an image is answered several times.
    row: Indices
    logits: NDArray[Any]

    @classmethod
    def from_predictions(cls, saved: Iterable[Mapping[str, Any]], split: str) -> Self:
        """`saved` are the `predictions.npz` of one or more runs."""
        parts = [[own[f"{split}_{field.name}"] for field in fields(cls)] for own in saved]
        *indices, logits = map(np.concatenate, zip(*parts, strict=True))
        label, prediction, domain, row = (values.astype(np.int64) for values in indices)
        return cls(label, prediction, domain, row, logits)

    def where(self, chosen: NDArray[np.bool_]) -> Self:
        return type(self)(*(getattr(self, field.name)[chosen] for field in fields(self)))

    @cached_property
    def by_domain(self) -> dict[int, Self]:
        return {int(domain): self.where(self.domain == domain) for domain in np.unique(self.domain)}

    @cached_property
    def images(self) -> int:
        return len(np.unique(self.row))

    @cached_property
    def right(self) -> NDArray[np.bool_]:
        return np.equal(self.prediction, self.label)

    @cached_property
    def shares(self) -> NDArray[np.float64]:
        """Each answer's part in the accuracy. They sum to 1."""
        counts = np.bincount(self.domain)
        return 1 / (counts[self.domain] * np.count_nonzero(counts))

    @cached_property
    def accuracy(self) -> Score:
        return self._mean_of_cells(np.zeros_like(self.label))

    @cached_property
    def balanced_accuracy(self) -> Score:
        """The mean recall of the classes that a domain has."""
        return self._mean_of_cells(self.label)

    @cached_property
    def commonest(self) -> tuple[int, Self]:
        """The commonest class, and the answers of a classifier that always gives it."""
        label = int(np.bincount(self.label, self.shares).argmax())
        always = np.full_like(self.label, label)
        return label, type(self)(self.label, always, self.domain, self.row, self.logits)

    @cached_property
    def recall(self) -> dict[int, tuple[float, int]]:
        """For each class that has images: the share of its answers that are right, and how many."""
        answered, right = np.bincount(self.label), np.bincount(self.label, self.right)
        images = np.bincount(self.label[np.unique(self.row, return_index=True)[1]])
        found = np.flatnonzero(answered)
        return {int(c): (float(100 * right[c] / answered[c]), int(images[c])) for c in found}

    def confusion(self, classes: int) -> Indices:
        """Counts, with a row for each label and a column for each prediction."""
        pairs = np.bincount(self.label * classes + self.prediction, minlength=classes**2)
        return pairs.reshape(classes, classes)

    def _mean_of_cells(self, kinds: Indices) -> Score:
        """Over the domains, of the mean over each domain's kinds of image."""
        cells, cell_of, counts = np.unique(
            np.stack([self.domain, kinds]), axis=1, return_inverse=True, return_counts=True
        )
        per_domain = np.bincount(cells[0])
        weights = 1 / (per_domain[cells[0]] * np.count_nonzero(per_domain))
        rates = np.bincount(cell_of.ravel(), self.right) / counts
        mean = min(1.0, float(weights @ rates))
        # The number of equally weighted images that would be as precise (Korn and Graubard, 1998).
        size = 1 / (weights**2 / counts).sum()
        if variance := (weights**2 * rates * (1 - rates) / counts).sum():
            size = min(size, mean * (1 - mean) / variance)
        return _wilson(mean, float(size) * self.images / len(self.row))


def _wilson(share: float, size: float) -> Score:
    centre = share + _Z**2 / (2 * size)
    reach = _Z * math.sqrt(share * (1 - share) / size + (_Z / (2 * size)) ** 2)
    scale = 100 / (1 + _Z**2 / size)
    return Score(100 * share, max(0, scale * (centre - reach)), min(100, scale * (centre + reach)))


def probabilities(logits: NDArray[Any], temperature: float = 1) -> NDArray[np.float32]:
    scaled = logits.astype(np.float32) / np.float32(temperature)
    powers = np.exp(scaled - scaled.max(1, keepdims=True))
    return powers / powers.sum(1, keepdims=True)


def against_commonest(answers: Answers, classes: list[str]) -> str | None:
    """How the answers fail to beat the commonest class, as words that follow "it is"."""
    label, always = answers.commonest
    own, constant = answers.accuracy, always.accuracy.value
    if own.low > constant:
        return None
    degree = "not clearly" if own.value > constant + ROUNDING else "no"
    words = (
        f"{degree} better than always answering '{classes[label]}', the commonest class: its "
        f"accuracy is {own.value:.1f}% against {constant:.1f}%"
    )
    balanced, chance = answers.balanced_accuracy, always.balanced_accuracy.value
    if balanced.low > chance:
        words += (
            f", though its balanced accuracy of {balanced.value:.1f}% does beat that answer's "
            f"{chance:.1f}%"
        )
    return words

"""Recognising a final model's own training images, on which any score is too high."""

import hashlib
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from readout_kd.batches.store import ImageStore
from readout_kd.runs.exports import TRAINING_IMAGES
from readout_kd.spec.settings import Fold
from readout_kd.util.files import atomic


def pixel_digest(pixels: NDArray[np.uint8]) -> int:
    return int.from_bytes(hashlib.sha256(pixels.tobytes()).digest()[:8])


def write_training_images(store: ImageStore, fold: Fold, folder: Path) -> None:
    rows = np.sort(np.concatenate(store.source_rows(fold, "train")))
    digests = np.array([pixel_digest(store.images[row]) for row in rows], np.uint64)
    with atomic(folder / TRAINING_IMAGES) as draft:
        np.save(draft, np.unique(digests))


def read_training_images(folder: Path) -> set[int] | None:
    """None for a model that doesn't list them."""
    path = folder / TRAINING_IMAGES
    return set(np.load(path).tolist()) if path.exists() else None

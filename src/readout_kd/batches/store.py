"""A decoded dataset: one memory-mapped array of square images, and an index."""

from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from readout_kd.batches.splits import Rows, split_domain
from readout_kd.spec.catalog import Part
from readout_kd.spec.settings import Fold
from readout_kd.util.files import read_versioned

FORMAT = 1

DESCRIPTION = "dataset.json"
IMAGES = "images.npy"
INDEX = "index.npz"


def read_description(path: Path) -> dict[str, Any]:
    return read_versioned(path, FORMAT, ("images", "classes", "counts", "content", "leaks"))


class ImageStore:
    """Rows are ordered by domain, class and file name, as torchvision's ImageFolder orders them."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        description = read_description(folder / DESCRIPTION)
        self.domains: list[str] = list(description["counts"])
        self.classes: list[str] = description["classes"]
        self.content: str = description["content"]
        with np.load(folder / INDEX) as index:
            self.labels: Rows = index["labels"]
            self.domain_of_row: Rows = index["domains"]
            # Height and width before resizing, so that crops keep each image's true geometry.
            self.sizes: Rows = index["sizes"]

    @cached_property
    def images(self) -> NDArray[np.uint8]:
        """[rows, size, size, RGB]"""
        return np.load(self.folder / IMAGES, mmap_mode="r")

    def sources(self, fold: Fold) -> list[str]:
        return [domain for domain in self.domains if domain != fold.held_out]

    def source_rows(self, fold: Fold, part: Part) -> list[Rows]:
        """One part of each source domain. Training and validation get their rows only here."""
        return [self._rows(domain, fold.seed, part) for domain in self.sources(fold)]

    def test_rows(self, fold: Fold) -> Rows:
        assert fold.held_out is not None
        return self._rows(fold.held_out, fold.seed, "train")

    def _rows(self, domain: str, seed: int, part: Part) -> Rows:
        index = self.domains.index(domain)
        rows = np.flatnonzero(self.domain_of_row == index)
        return rows[split_domain(len(rows), seed, index)[part]]

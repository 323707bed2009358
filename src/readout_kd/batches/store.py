"""A decoded dataset: one memory-mapped array of square images, and an index."""

import json
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from readout_kd.batches.splits import MIN_IMAGES_PER_DOMAIN, SPLITS, Rows, Split, split_groups
from readout_kd.errors import UserError
from readout_kd.spec.declarations import Part
from readout_kd.spec.settings import Fold
from readout_kd.util.files import digest, read_versioned, write_text
from readout_kd.util.spreadsheet import csv_text

FORMAT = 2

DESCRIPTION = "dataset.json"
IMAGES = "images.npy"
INDEX = "index.npz"
# The key in a description for the digest of its files and of the code that read them.
SOURCE_DIGEST = "stamp"
PATHS = "paths.json"

IS_SEEN = "is a near-copy of a source image, or shares a group with one"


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
        self._value_ranges: dict[str, list[list[Any]]] = description.get("value_ranges", {})
        with np.load(folder / INDEX) as index:
            self.labels: Rows = index["labels"]
            self.domain_of_row: Rows = index["domains"]
            # Height and width before resizing, so that crops keep each image's true geometry.
            self.sizes: Rows = index["sizes"]
            # Format 1 has none of the following.
            self.split_of_row: Rows = index.get("splits", np.zeros_like(self.labels))
            # Near-copies within one domain and split share a group, named by its first row.
            self.groups: Rows = index.get("groups", np.arange(len(self.labels)))
            # Pairs of groups that are near-copies, but lie in different domains or splits.
            self.links: Rows = index.get("links", np.empty((0, 2), np.int64))

    @cached_property
    def images(self) -> NDArray[np.uint8]:
        """[rows, size, size, RGB]"""
        return np.load(self.folder / IMAGES, mmap_mode="r")

    @cached_property
    def paths(self) -> list[str]:
        """Each row's file, relative to the dataset."""
        return list(json.loads((self.folder / PATHS).read_bytes()))

    def write_rows(self, path: Path) -> None:
        """A table that names the file behind each `row` of a run's predictions."""
        given = bool(self.split_of_row.any())
        rows = (
            (row, name, self.classes[label], self.domains[domain], SPLITS[split] * given, group)
            for row, (name, label, domain, split, group) in enumerate(
                zip(
                    self.paths,
                    self.labels,
                    self.domain_of_row,
                    self.split_of_row,
                    self.groups,
                    strict=True,
                )
            )
        )
        write_text(path, csv_text([("row", "path", "label", "domain", "split", "group"), *rows]))

    def sources(self, fold: Fold) -> list[str]:
        return fold.source_domains(self.domains)

    def value_ranges(self, fold: Fold) -> list[list[Any]]:
        """How the source domains' images of more than 8 bits were scaled, for a model to record."""
        return [own for domain in self.sources(fold) for own in self._value_ranges.get(domain, [])]

    def source_rows(self, fold: Fold, part: Part) -> list[Rows]:
        """One part of each source domain. Training and validation get their rows only here."""
        sources = self.sources(fold)
        for domain in sources:
            distinct = len(np.unique(self.groups[self._given(domain, "train")]))
            if distinct < MIN_IMAGES_PER_DOMAIN:
                raise UserError(
                    f"The training images of '{domain}' are near-copies or members of only "
                    f"{distinct} groups. A domain needs at least {MIN_IMAGES_PER_DOMAIN}."
                )
        rows = [self._part(domain, fold, part) for domain in sources]
        if part != "validation":
            return rows
        trained_on = np.concatenate(self.source_rows(fold, "train"))
        rows = [self._without_copies(own, of=trained_on) for own in rows]
        if not any(map(len, rows)):
            raise UserError(f"Every validation image {IS_SEEN}, so none can choose a checkpoint.")
        return rows

    def validation_rows(self, fold: Fold, most: int | None = None) -> Rows:
        return self.sample(np.concatenate(self.source_rows(fold, "validation")), most)

    def test_rows(self, fold: Fold) -> Rows:
        """The rows to score once, after training. With no domain held out, there may be none."""
        if fold.held_out is None:
            rows = np.concatenate([self._given(domain, "test") for domain in self.sources(fold)])
        else:
            rows = self._held_out_rows(fold.held_out, fold)
        unseen = self._without_copies(rows, of=self._seen(fold))
        if len(rows) and not len(unseen):
            raise UserError(
                f"Every test image of '{fold.held_out or fold.dataset}' {IS_SEEN}, so none is "
                "left to score. Remove the copies with `exclude`, or hold out other domains."
            )
        return unseen

    def oracle_rows(self, fold: Fold) -> Rows:
        """The held-out domain's own validation images, which `test_rows` never includes."""
        assert fold.held_out is not None
        rows = self._part(fold.held_out, fold, "validation")
        others = np.concatenate([self._seen(fold), self._held_out_rows(fold.held_out, fold)])
        rows = self._without_copies(rows, of=others)
        if not len(rows):
            raise UserError(f"'{fold.held_out}' has no validation images for an oracle to use.")
        return rows

    def sample(self, rows: Rows, most: int | None, by_class: bool = False) -> Rows:
        """At most so many, taken in turn from each domain and, if asked, from each class.

        Every run prefers the same rows, so they share the features of a frozen network.
        """
        if most is None or len(rows) <= most:
            return rows
        rows = rows[np.argsort(self._ranks[rows], kind="stable")]
        cells = self.domain_of_row[rows] * len(self.classes) + by_class * self.labels[rows]
        rows = _in_turn(rows, cells)
        return np.sort((_in_turn(rows, self.labels[rows]) if by_class else rows)[:most])

    @cached_property
    def _ranks(self) -> NDArray[np.float64]:
        """A random number for each row, which owes nothing to the other domains."""
        sizes = zip(self.domains, np.bincount(self.domain_of_row), strict=True)
        return np.concatenate(
            [np.random.default_rng(int(digest(name), 16)).random(size) for name, size in sizes]
        )

    def _held_out_rows(self, domain: str, fold: Fold) -> Rows:
        choices = (
            self._given(domain, "test"),
            self._part(domain, fold, "train"),
            np.flatnonzero(self.domain_of_row == self.domains.index(domain)),
        )
        return next(rows for rows in choices if len(rows))

    def _seen(self, fold: Fold) -> Rows:
        sources = [self.domains.index(domain) for domain in self.sources(fold)]
        tested = self.split_of_row == SPLITS.index("test")
        return np.flatnonzero(np.isin(self.domain_of_row, sources) & ~tested)

    def _without_copies(self, rows: Rows, of: Rows) -> Rows:
        groups = self.groups[of]
        linked = self.links[:, ::-1][np.isin(self.links, groups)]
        return rows[~np.isin(self.groups[rows], np.concatenate([groups, linked]))]

    def _given(self, domain: str, split: Split) -> Rows:
        in_domain = self.domain_of_row == self.domains.index(domain)
        return np.flatnonzero(in_domain & (self.split_of_row == SPLITS.index(split)))

    def _part(self, domain: str, fold: Fold, part: Part) -> Rows:
        rows, validation = self._given(domain, "train"), self._given(domain, "validation")
        if part == "validation" and len(validation):
            return validation
        index, share = self.domains.index(domain), 0 if len(validation) else fold.validation_share
        return rows[split_groups(self.groups[rows], fold.seed, index, share)[part]]


def _in_turn(rows: Rows, kinds: Rows) -> Rows:
    """The first row of each kind, then the second of each, and so on."""
    by_kind, turns = np.argsort(kinds, kind="stable"), np.empty_like(rows)
    turns[by_kind] = np.arange(len(rows)) - np.searchsorted(kinds[by_kind], kinds[by_kind])
    return rows[np.argsort(turns, kind="stable")]

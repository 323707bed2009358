"""A dataset as rows, whichever way it is stored, and what was left out of it."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from readout_kd.batches.splits import SPLITS, Split, SplitCounts

# The name of the domain in a dataset that names none.
ONLY_DOMAIN = "all"

# Why files were left out, as users read it.
EXCLUDED = "matched by `exclude`"
UNLABELLED = "without a label"
HIDDEN = "in hidden folders"
COMPANIONS = "masks or thumbnails of other images"
REPEATED_SPLITS = "in a folder that repeats the splits"
UNSEEN_CLASS = "in the test split, of a class that no other split has"


class Sample(NamedTuple):
    domain: str
    label: str
    # The file's path within the dataset.
    name: str
    # None in a dataset without splits of its own.
    split: Split | None = None
    # Images that share one stay on the same side of every split.
    group: str | None = None


@dataclass
class Listing:
    samples: list[Sample] = field(default_factory=list)
    # Files that aren't images.
    ignored: list[str] = field(default_factory=list)
    # Images, by the reason for leaving them out.
    left_out: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    empty_folders: list[str] = field(default_factory=list)
    # The name in use, and the spellings that it stands for.
    merged: dict[str, list[str]] = field(default_factory=dict)
    # How the rows were found, such as "folders as split/class".
    read_as: str = ""
    from_table: bool = False
    unused_columns: list[str] = field(default_factory=list)

    @property
    def classes(self) -> list[str]:
        return sorted({sample.label for sample in self.samples})

    @property
    def counts(self) -> dict[str, dict[str, int]]:
        found, classes = Counter(sample[:2] for sample in self.samples), self.classes
        domains = sorted({domain for domain, _ in found})
        return {domain: {label: found[domain, label] for label in classes} for domain in domains}

    @property
    def splits(self) -> SplitCounts:
        if not any(sample.split for sample in self.samples):
            return {}
        found = Counter((sample.domain, sample.split) for sample in self.samples)
        domains = sorted({domain for domain, _ in found})
        return {domain: {split: found[domain, split] for split in SPLITS} for domain in domains}


def some_of(names: list[str], limit: int = 5) -> str:
    rest = len(names) - limit
    return ", ".join(names[:limit]) + (f" and {rest:,} more" if rest > 0 else "")

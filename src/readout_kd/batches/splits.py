"""DomainBed's division of a domain, and the paper's further division for the forecaster."""

import hashlib
from typing import Literal, get_args

import numpy as np
from numpy.typing import NDArray

from readout_kd.spec.declarations import Part
from readout_kd.spec.settings import VALIDATION_SHARE

Rows = NDArray[np.int64]
# The splits that a dataset may come with. In one that has none, every image counts as `train`.
Split = Literal["train", "validation", "test"]
SPLITS: tuple[Split, ...] = get_args(Split)
# The number of images by domain and split. It is empty for a dataset without splits of its own.
SplitCounts = dict[str, dict[str, int]]

# One each to validate, to train the student and to train the forecaster.
MIN_IMAGES_PER_DOMAIN = 3


def split_domain(
    images: int, seed: int, domain_index: int, share: float = VALIDATION_SHARE
) -> dict[Part, Rows]:
    """Positions within the domain. `train` is the union of `student` and `forecaster`."""
    md5 = hashlib.md5(str((seed, domain_index)).encode(), usedforsecurity=False)
    order = np.arange(images, dtype=np.int64)
    np.random.RandomState(int(md5.hexdigest(), 16) % 2**31).shuffle(order)
    validation, train = np.split(order, [max(1, int(share * images)) if share else 0])
    forecaster, student = np.split(train, [max(1, int(0.1 * len(train)))])
    return {"validation": validation, "train": train, "student": student, "forecaster": forecaster}


def split_groups(groups: Rows, seed: int, domain_index: int, share: float) -> dict[Part, Rows]:
    """Divides whole groups, given each image's. With one image in each, it is `split_domain`."""
    distinct, group_of = np.unique(groups, return_inverse=True)
    parts = {}
    for part, chosen in split_domain(len(distinct), seed, domain_index, share).items():
        rank = np.full(len(distinct), -1)
        rank[chosen] = np.arange(len(chosen))
        members = np.flatnonzero(rank[group_of] >= 0)
        parts[part] = members[np.argsort(rank[group_of[members]], kind="stable")]
    return parts

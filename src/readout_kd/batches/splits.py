"""DomainBed's division of a domain, and the paper's further division for the forecaster."""

import hashlib

import numpy as np
from numpy.typing import NDArray

from readout_kd.spec.catalog import Part

Rows = NDArray[np.int64]

# One each to validate, to train the student and to train the forecaster.
MIN_IMAGES_PER_DOMAIN = 3


def split_domain(images: int, seed: int, domain_index: int) -> dict[Part, Rows]:
    """Positions within the domain. `train` is the union of `student` and `forecaster`."""
    md5 = hashlib.md5(str((seed, domain_index)).encode(), usedforsecurity=False)
    order = np.arange(images, dtype=np.int64)
    np.random.RandomState(int(md5.hexdigest(), 16) % 2**31).shuffle(order)
    validation, train = np.split(order, [max(1, int(0.2 * images))])
    forecaster, student = np.split(train, [max(1, int(0.1 * len(train)))])
    return {"validation": validation, "train": train, "student": student, "forecaster": forecaster}

"""Training batches as a pure function of (seed, part, position).

Methods that train on the same part therefore see the same batches, and a teacher's outputs can be
stored by position. Methods on different parts, such as `kd` and `kd_f_adj`, share no batch.
"""

from typing import Any, get_args

import numpy as np
from numpy.typing import NDArray

from readout_kd.batches.splits import Rows
from readout_kd.batches.store import ImageStore
from readout_kd.batches.views import draw_augmentation
from readout_kd.spec.declarations import Part
from readout_kd.spec.settings import StreamSpec

Arrays = dict[str, NDArray[Any]]

_PURPOSES = (*get_args(Part), "method")


def generator(seed: int, purpose: str, position: int) -> np.random.Generator:
    return np.random.default_rng([_PURPOSES.index(purpose), position, seed])


class Stream:
    def __init__(self, store: ImageStore, spec: StreamSpec) -> None:
        self.store = store
        self.spec = spec
        self.pools = store.source_rows(spec.fold, spec.part)
        if spec.balance_classes:
            self.pools = [
                pool[np.argsort(store.labels[pool], kind="stable")] for pool in self.pools
            ]
            self.class_sizes = [np.unique_counts(store.labels[pool]).counts for pool in self.pools]

    def __getitem__(self, position: int) -> Arrays:
        """The store's `rows`, drawn with replacement, with their `labels` and augmentation."""
        spec = self.spec
        rng = generator(spec.fold.seed, spec.part, position)
        rows = np.concatenate([self._draw(rng, domain) for domain in range(len(self.pools))])
        labels = self.store.labels[rows]
        batch = draw_augmentation(rng, self.store.sizes[rows], spec.augment.at(position))
        if "partners" in batch:
            own = (labels[:, None] == np.arange(len(self.store.classes))).astype(np.float32)
            shares = batch["partner_shares"][:, None]
            batch["targets"] = (1 - shares) * own + shares * own[batch["partners"]]
        return batch | {"rows": rows, "labels": labels}

    def _draw(self, rng: np.random.Generator, domain: int) -> Rows:
        pool, count = self.pools[domain], self.spec.batch_per_domain
        if not self.spec.balance_classes:
            return pool[rng.integers(len(pool), size=count)]
        sizes = self.class_sizes[domain]
        classes = rng.integers(len(sizes), size=count)
        return pool[(sizes.cumsum() - sizes)[classes] + rng.integers(sizes[classes])]

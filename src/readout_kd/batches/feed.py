"""Getting batches to the device, whether or not the dataset fits there."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch

from readout_kd.batches.store import ImageStore
from readout_kd.batches.stream import Arrays
from readout_kd.runtime import Runtime, Tensors
from readout_kd.util.read_ahead import read_ahead

BATCHES_AHEAD = 3
ROWS_PER_UPLOAD = 512


class Feed:
    def __init__(self, store: ImageStore, runtime: Runtime, resident: bool | None = None) -> None:
        self.store = store
        self.runtime = runtime
        self.resident: torch.Tensor | None = None
        if runtime.has_room_for(store.images.nbytes) if resident is None else resident:
            runtime.uploaded_stores.append(store.images.nbytes)
            self.resident = torch.empty(
                store.images.shape, dtype=torch.uint8, device=runtime.device
            )
            for start in range(0, len(store.images), ROWS_PER_UPLOAD):
                chunk = slice(start, start + ROWS_PER_UPLOAD)
                self.resident[chunk] = torch.from_numpy(np.array(store.images[chunk]))

    def __call__(self, batches: Iterable[Arrays]) -> Iterator[Tensors]:
        """Each batch on the device, with its `rows` replaced by their `pixels`."""
        for batch in batches if self.resident is not None else self._read_ahead(batches):
            tensors = {name: self.runtime.upload(array) for name, array in batch.items()}
            rows = tensors.pop("rows")
            if self.resident is not None:
                tensors["pixels"] = self.resident.index_select(0, rows)
            yield tensors

    def _read_ahead(self, batches: Iterable[Arrays]) -> Iterator[Arrays]:
        def read(batch: Arrays) -> Arrays:
            return batch | {"pixels": np.take(np.asarray(self.store.images), batch["rows"], axis=0)}

        with ThreadPoolExecutor(BATCHES_AHEAD) as readers:
            yield from read_ahead(readers, read, batches, BATCHES_AHEAD)

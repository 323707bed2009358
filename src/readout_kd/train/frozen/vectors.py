"""A frozen network's vector for each image: computed once, for every fold, seed and experiment."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import torch
from filelock import FileLock, Timeout
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor

from readout_kd.batches.augment import plain_views
from readout_kd.batches.feed import Feed
from readout_kd.batches.splits import Rows
from readout_kd.batches.store import ImageStore
from readout_kd.runtime import Runtime, with_smaller_batches
from readout_kd.spec.frozen import AS_IS
from readout_kd.spec.paths import RESOURCES
from readout_kd.spec.settings import RunSpec
from readout_kd.train.frozen.encoder import Encoder
from readout_kd.util.files import atomic, digest
from readout_kd.util.progress import Progress, log
from readout_kd.util.time_limit import note_saved_progress

FEATURES = RESOURCES / "features"
# Of the files there.
FORMAT = 1
IMAGES_PER_FILE = 512


class Vectors:
    """Each file holds images of one domain, so a source image never meets a held-out one."""

    def __init__(
        self, spec: RunSpec, store: ImageStore, inputs: Mapping[str, str], runtime: Runtime
    ) -> None:
        """`inputs` are the run's: the digests of its images, weights and code."""
        self.spec, self.store, self.runtime = spec, store, runtime
        network = [spec.model, spec.method == AS_IS, spec.train.precision]
        self.folder = FEATURES / digest([FORMAT, network, spec.image_size, spec.input_size, inputs])

    def of(self, rows: Rows) -> Tensor:
        """[rows, width], on the host."""
        chunks = [chunk for chunk in self._chunks if np.isin(chunk, rows).any()]
        progress = Progress("Embedding", sum(map(len, chunks)), "image")
        parts: dict[int, Tensor] = {}
        # Jobs that run side by side share the work: each first passes over what another is at.
        for wait in (False, True):
            for index, chunk in enumerate(chunks):
                with suppress(Timeout):
                    if index not in parts:
                        name, compute = f"images-{chunk[0]}", partial(self._embed, chunk)
                        parts[index] = self.kept(name, compute, wait)
                        progress.update(sum(map(len, parts.values())))
        place = np.empty(len(self.store.labels), np.int64)
        place[np.concatenate(chunks)] = np.arange(sum(map(len, chunks)))
        return torch.cat([parts[index] for index in range(len(chunks))])[place[rows]]

    def kept(self, name: str, compute: Callable[[], Tensor], wait: bool = True) -> Tensor:
        """What `compute` gives, unless a job has stored it under this name."""
        path = self.folder / f"{name}.safetensors"
        if (found := _read(path)) is not None:
            return found
        (locks := self.folder / ".locks").mkdir(parents=True, exist_ok=True)
        with FileLock(locks / name, blocking=wait):
            if (found := _read(path)) is None:
                found = compute()
                with atomic(path) as draft:
                    save_file({"values": found.contiguous()}, draft)
                note_saved_progress()
        return found

    @cached_property
    def _chunks(self) -> list[Rows]:
        domains = range(len(self.store.domains))
        by_domain = [np.flatnonzero(self.store.domain_of_row == domain) for domain in domains]
        return [
            rows[start : start + IMAGES_PER_FILE]
            for rows in by_domain
            for start in range(0, len(rows), IMAGES_PER_FILE)
        ]

    @cached_property
    def _encoder(self) -> Encoder:
        return Encoder(self.spec, self.runtime)

    @torch.no_grad()
    def _embed(self, rows: Rows) -> Tensor:
        encoder, feed = self._encoder, Feed(self.store, self.runtime, resident=False)

        def vectors(size: int) -> Tensor:
            batches = ({"rows": rows[start : start + size]} for start in range(0, len(rows), size))
            return torch.cat([encoder(plain_views(b["pixels"])).logits for b in feed(batches)])

        batch = self.runtime.evaluation_batch(max(encoder.network.image_size, self.spec.image_size))
        found = with_smaller_batches(vectors, batch).cpu()
        log.debug("Embedded %d images.", len(rows))
        return found


def _read(path: Path) -> Tensor | None:
    try:
        return load_file(path)["values"]
    except (FileNotFoundError, SafetensorError):
        return None

"""A frozen network's vector for each image: computed once, for every fold, seed and experiment."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cached_property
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
from readout_kd.runs.code import method_edits
from readout_kd.runtime import Runtime, Tensors, with_smaller_batches
from readout_kd.spec.frozen import AS_IS, LINEAR_PROBE
from readout_kd.spec.paths import RESOURCES
from readout_kd.spec.settings import RunSpec
from readout_kd.train.frozen.encoder import Encoder, has_unit_length
from readout_kd.util.files import atomic, digest
from readout_kd.util.progress import Progress, log
from readout_kd.util.time_limit import note_saved_progress

FEATURES = RESOURCES / "features"
# Of the files there.
FORMAT = 2
IMAGES_PER_FILE = 512


class Vectors:
    """Each file holds images of one domain, so a source image never meets a held-out one."""

    def __init__(
        self, spec: RunSpec, store: ImageStore, inputs: Mapping[str, str], runtime: Runtime
    ) -> None:
        """`inputs` are the run's: the digests of its images and weights."""
        self.spec, self.store, self.runtime = spec, store, runtime
        network = [spec.model, spec.method == AS_IS, has_unit_length(spec), spec.train.precision]
        used = [*map(inputs.get, ("data", "preparation", "weights")), method_edits(LINEAR_PROBE)]
        self.folder = FEATURES / digest([FORMAT, network, spec.image_size, spec.input_size, used])

    def of(self, rows: Rows) -> Tensor:
        """[rows, width], on the host."""
        wanted = {c[0]: own for c in self._chunks if len(own := np.intersect1d(c, rows))}
        progress = Progress("Embedding", sum(map(len, wanted.values())), "image")
        parts: dict[int, Tensor] = {}
        # Jobs that run side by side share the work: each first passes over what another is at.
        for wait in (False, True):
            for first, own in wanted.items():
                with suppress(Timeout):
                    if first not in parts:
                        parts[first] = self._of_chunk(f"images-{first}", own, wait)
                        progress.update(sum(map(len, parts.values())))
        place = np.searchsorted(np.concatenate([*wanted.values()]), rows)
        return torch.cat([parts[first] for first in wanted])[place]

    def kept(self, name: str, compute: Callable[[], Tensor]) -> Tensor:
        """What `compute` gives, unless a job has stored it under this name."""
        return self._stored(name, bool, lambda _: {"values": compute()})["values"]

    def _of_chunk(self, name: str, rows: Rows, wait: bool) -> Tensor:
        """A chunk's file has only the rows that some run has asked for."""

        def lacking(stored: Tensors) -> Rows:
            return np.setdiff1d(rows, stored["rows"]) if stored else rows

        def complete(stored: Tensors) -> Tensors:
            new = {
                "rows": torch.from_numpy(lacking(stored)),
                "values": self._embed(lacking(stored)),
            }
            joined = {k: torch.cat([stored[k], new[k]]) for k in new} if stored else new
            return {key: values[joined["rows"].argsort()] for key, values in joined.items()}

        found = self._stored(name, lambda stored: not len(lacking(stored)), complete, wait)
        return found["values"][np.searchsorted(found["rows"].numpy(), rows)]

    def _stored(
        self,
        name: str,
        is_complete: Callable[[Tensors], bool],
        complete: Callable[[Tensors], Tensors],
        wait: bool = True,
    ) -> Tensors:
        path = self.folder / f"{name}.safetensors"
        if is_complete(found := _read(path)):
            return found
        (locks := self.folder / ".locks").mkdir(parents=True, exist_ok=True)
        with FileLock(locks / name, blocking=wait):
            if not is_complete(found := _read(path)):
                found = {key: values.contiguous() for key, values in complete(found).items()}
                with atomic(path) as draft:
                    save_file(found, draft)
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


def _read(path: Path) -> Tensors:
    try:
        return load_file(path)
    except FileNotFoundError, SafetensorError:
        return {}

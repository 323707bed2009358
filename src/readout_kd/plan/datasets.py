"""What is known about a dataset before any job has run."""

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from readout_kd.batches import store
from readout_kd.config.datasets import Dataset
from readout_kd.config.experiment import Experiment
from readout_kd.datasets.builtin import BUILT_IN
from readout_kd.datasets.source import Source
from readout_kd.errors import UserError
from readout_kd.plan.grid import description_path
from readout_kd.spec.code import DECODING, modules_digest
from readout_kd.spec.paths import DOWNLOADS, IMAGE_STORES
from readout_kd.util.files import NewerFormat, digest, read_versioned, write_json
from readout_kd.util.names import slug

RECEIPT = "source.json"


class DatasetStatus:
    def __init__(self, experiment: Experiment, dataset: Dataset) -> None:
        self.dataset = dataset
        self.path = dataset.path or DOWNLOADS / dataset.name
        origin = f"-{digest(str(dataset.path))[:8]}" if dataset.path else ""
        self.store = IMAGE_STORES / f"{slug(dataset.name)}{origin}" / f"{experiment.image_size}px"
        self.published = description_path(experiment, dataset.name)

    @cached_property
    def _source(self) -> Source:
        return Source(self.dataset.name, self.path)

    @cached_property
    def stamp(self) -> str:
        """Differs from the store's own whenever the store may be out of date."""
        signature = self._source.signature if self.dataset.path else "download"
        return digest([signature, modules_digest(DECODING)])

    @cached_property
    def domains(self) -> list[str]:
        if self.dataset.path is None:
            return BUILT_IN[self.dataset.name].domains
        if not self._source.container.files:
            return list(self._source.listing.counts)
        # Listing a compressed tar reads all of it, and each cluster job plans again.
        remembered = _read(
            path := self.store.parent / "domains.json",
            partial(read_versioned, version=store.FORMAT),
        )
        if remembered.get("stamp") != self.stamp:
            remembered = {"stamp": self.stamp, "domains": list(self._source.listing.counts)}
            write_json(path, {"format": store.FORMAT, **remembered})
        return list(remembered["domains"])

    @cached_property
    def size(self) -> tuple[int, int]:
        """The numbers of images and of classes."""
        if self.dataset.path is None:
            known = BUILT_IN[self.dataset.name]
            return sum(known.editions[0].values()), known.classes
        return len(self._source.listing.samples), len(self._source.listing.classes)

    @cached_property
    def store_is_current(self) -> bool:
        whole = all((self.store / name).exists() for name in (store.IMAGES, store.INDEX))
        return whole and self._stored.get("stamp") == self.stamp

    @property
    def is_downloaded(self) -> bool:
        """People delete the large files and leave the receipt."""
        return any(path.name != RECEIPT for path in self.path.glob("[!.]*"))

    def is_published(self, extras: dict[str, Any]) -> bool:
        return self.store_is_current and _read(self.published) == self._stored | extras

    @cached_property
    def content(self) -> str | None:
        """The digest of the images as they are now. None until they have been downloaded once."""
        known = (self._stored, _read(self.published))
        for description in known:
            if description.get("stamp") == self.stamp:
                return str(description["content"])
        if self.dataset.path:
            return self._source.read_content()
        return next((description["content"] for description in known if description), None)

    @cached_property
    def _stored(self) -> dict[str, Any]:
        return _read(self.store / store.DESCRIPTION)


def _read(
    path: Path, reader: Callable[[Path], dict[str, Any]] = store.read_description
) -> dict[str, Any]:
    try:
        with suppress(FileNotFoundError):
            return reader(path)
    except NewerFormat:
        raise
    except UserError:
        pass  # Damaged, so it is made again.
    return {}

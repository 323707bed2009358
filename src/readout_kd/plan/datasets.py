"""What is known about a dataset before any job has run, and the job that prepares it."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from readout_kd.batches import store
from readout_kd.batches.splits import SplitCounts
from readout_kd.config.datasets import Dataset
from readout_kd.config.experiment import Experiment
from readout_kd.datasets.builtin import BUILT_IN, DIGITS
from readout_kd.datasets.source import Source
from readout_kd.errors import UserError
from readout_kd.plan.grid import description_path
from readout_kd.runs.code import module_digests, preparation_edits, preparation_roots
from readout_kd.spec.frozen import FROZEN
from readout_kd.spec.paths import DOWNLOADS, IMAGE_STORES
from readout_kd.spec.settings import Augmentation
from readout_kd.util.files import NewerFormat, digest, exclusive, read_versioned, write_json
from readout_kd.util.names import slug

RECEIPT = "source.json"


class DatasetStatus:
    def __init__(self, experiment: Experiment, dataset: Dataset) -> None:
        self.experiment, self.dataset = experiment, dataset
        self.path = dataset.path or DOWNLOADS / dataset.name
        read = [str(dataset.path), dataset.reading] if dataset.reading else str(dataset.path)
        origin = f"-{digest(read)[:8]}" if dataset.path else ""
        self.store = IMAGE_STORES / f"{slug(dataset.name)}{origin}" / f"{experiment.image_size}px"
        # The experiment's own copy of the store's description.
        self.description = description_path(experiment, dataset.name)

    @cached_property
    def domains(self) -> list[str]:
        if self.dataset.path is None:
            return BUILT_IN[self.dataset.name].domains
        return list(self._outline["domains"])

    @property
    def splits(self) -> SplitCounts:
        return self._outline["splits"] if self.dataset.path else {}

    @cached_property
    def size(self) -> tuple[int, int]:
        """The numbers of images and of classes."""
        if self.dataset.path is None:
            known = BUILT_IN[self.dataset.name]
            return sum(known.editions[0].values()), known.classes
        return self._outline["images"], len(self.class_names)

    @property
    def class_names(self) -> list[str]:
        """Empty for a built-in dataset that hasn't been decoded yet."""
        if self.dataset.path is None:
            return list(_read(self.store / store.DESCRIPTION).get("classes", []))
        return list(self._outline["classes"])

    @property
    def is_decoded(self) -> bool:
        whole = all(
            (self.store / name).exists() for name in (store.IMAGES, store.INDEX, store.PATHS)
        )
        return (
            whole
            and _read(self.store / store.DESCRIPTION).get(store.SOURCE_DIGEST)
            == self._source_digest
        )

    @property
    def is_prepared(self) -> bool:
        return self.is_decoded and _read(self.description) == self._describe()

    @property
    def needs_download(self) -> bool:
        if self.dataset.path or self.is_decoded:
            return False
        # The digits are drawn by our code, which may have changed.
        return self.dataset.name == DIGITS or not is_downloaded(self.path)

    @cached_property
    def content(self) -> str:
        """The digest of the images as they are now. Empty until they have been downloaded once."""
        known = [d for d in map(_read, (self.store / store.DESCRIPTION, self.description)) if d]
        for description in known:
            if description.get(store.SOURCE_DIGEST) == self._source_digest:
                return str(description["content"])
        if self.dataset.path is None:
            return str(known[0]["content"]) if known else ""
        files = self.source.read_content()
        return str(next((d["content"] for d in known if d.get("files") == files), files))

    def prepare(self, workers: int, force: bool = False) -> None:
        """Another experiment may be at it already, in which case this waits and decodes nothing."""
        from readout_kd.datasets.prepare import prepare  # Slow to import.

        with exclusive(self.store.parent):
            if force or not self.is_decoded:
                prepare(
                    self.source,
                    self.experiment.image_size,
                    self.store,
                    workers,
                    self._source_digest,
                )
            write_json(self.description, self._describe())

    def _describe(self) -> dict[str, Any]:
        name = self.dataset.name
        return _read(self.store / store.DESCRIPTION) | {
            "augment": asdict(self._reached_augmentation()),
            "preparation": preparation_edits(name),
        }

    def _reached_augmentation(self) -> Augmentation:
        """At the last step of the first student that trains, since a ramp may not have ended."""
        experiment = self.experiment
        own = next((entry.train for entry in experiment.methods if entry.method not in FROZEN), {})
        train = experiment.training(self.dataset.name, experiment.student.train, own)
        return train.augment.at(train.steps - 1)

    @cached_property
    def source(self) -> Source:
        return Source(self.dataset.name, self.path, self.dataset.reading)

    @cached_property
    def _source_digest(self) -> str:
        """Changes whenever decoding might give another result, and is found without decoding."""
        files = self.source.quick_digest if self.dataset.path else "download"
        return digest([files, module_digests(preparation_roots(self.dataset.name))])

    @cached_property
    def _outline(self) -> dict[str, Any]:
        """Remembered for an archive, since listing a compressed tar reads all of it."""
        path = self.store.parent / "contents.json"
        is_archive = bool(self.source.container.files)
        outline = _read(path, partial(read_versioned, version=store.FORMAT)) if is_archive else {}
        if is_archive and outline.get("source") == self._source_digest:
            return outline
        listing = self.source.listing
        outline = {
            "domains": list(listing.counts),
            "splits": listing.splits,
            "images": len(listing.samples),
            "classes": list(listing.classes),
        }
        if is_archive:
            write_json(path, {"format": store.FORMAT, "source": self._source_digest, **outline})
        return outline


def is_downloaded(folder: Path) -> bool:
    """People delete the large files and leave the receipt."""
    names = {path.name for path in folder.glob("[!.]*")}
    return RECEIPT in names and len(names) > 1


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

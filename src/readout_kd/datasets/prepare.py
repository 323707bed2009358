"""From a dataset's files to a store: its pixels, its index and its description."""

import json
from pathlib import Path

import numpy as np

from readout_kd.batches import store
from readout_kd.batches.splits import SPLITS, Rows
from readout_kd.datasets.decoding import decode_dataset
from readout_kd.datasets.description import describe
from readout_kd.datasets.groups import find_groups
from readout_kd.datasets.source import Source
from readout_kd.util.files import atomic, exclusive, remove_drafts, write_json, write_text
from readout_kd.util.progress import log


def prepare(
    source: Source, image_size: int, folder: Path, workers: int, source_digest: str = ""
) -> None:
    """`source_digest` is kept in the description, to tell later whether the store is current."""
    with exclusive(folder):
        remove_drafts(folder)
        (folder / store.DESCRIPTION).unlink(missing_ok=True)
        _write_store(source, image_size, folder, workers, source_digest)


def _write_store(
    source: Source, image_size: int, folder: Path, workers: int, source_digest: str
) -> None:
    samples = source.listing.samples
    with atomic(folder / store.IMAGES) as draft:
        decoded = decode_dataset(source, image_size, draft, workers)
    domains = _positions([sample.domain for sample in samples])
    splits = np.array([SPLITS.index(sample.split or "train") for sample in samples])
    named = [None if source.benchmark else sample.group for sample in samples]
    groups = find_groups(domains * len(SPLITS) + splits, named, decoded.looks)
    with atomic(folder / store.INDEX) as draft:
        np.savez(
            draft,
            labels=_positions([sample.label for sample in samples]),
            domains=domains,
            sizes=np.array([outcome.size for outcome in decoded.outcomes]),
            splits=splits,
            groups=groups.of_row,
            links=groups.links,
        )
    write_text(folder / store.PATHS, json.dumps([sample.name for sample in samples]))
    description = {
        "format": store.FORMAT,
        **describe(source, decoded, groups),
        store.SOURCE_DIGEST: source_digest,
    }
    write_json(folder / store.DESCRIPTION, description)
    log.info("Decoded %d images of %d classes.", len(samples), len(description["classes"]))


def _positions(names: list[str]) -> Rows:
    position = {name: index for index, name in enumerate(sorted(set(names)))}
    return np.array([position[name] for name in names], dtype=np.int64)

"""Decoding a whole dataset into a store, on all the cores given and in bounded memory."""

import textwrap
from collections import defaultdict, deque
from collections.abc import Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from readout_kd.batches import store
from readout_kd.datasets.containers import Content
from readout_kd.datasets.decode import decode
from readout_kd.datasets.findings import data_findings
from readout_kd.datasets.layout import Listing
from readout_kd.datasets.source import Source, as_bytes, bytes_digest, content_digest
from readout_kd.errors import UserError
from readout_kd.util.files import atomic, exclusive, remove_drafts, write_json
from readout_kd.util.progress import Progress, log

FILES_PER_CHUNK = 64
BYTES_PER_CHUNK = 2**23
MAX_IGNORED_LISTED = 1000

Chunk = list[tuple[int, Content]]


class Outcome(NamedTuple):
    row: int
    problem: str | None = None
    size: tuple[int, int] = (0, 0)
    repaired: bool = False
    file_digest: bytes = b""
    pixel_digest: bytes = b""


def prepare(source: Source, image_size: int, folder: Path, workers: int, stamp: str = "") -> None:
    """`stamp` is kept in the description, to tell later whether the store is still current."""
    with exclusive(folder):
        remove_drafts(folder)
        (folder / store.DESCRIPTION).unlink(missing_ok=True)
        _write_store(source, image_size, folder, workers, stamp)


def _write_store(source: Source, image_size: int, folder: Path, workers: int, stamp: str) -> None:
    listing = source.listing
    samples = listing.samples
    with atomic(folder / store.IMAGES) as draft:
        shape = (len(samples), image_size, image_size, 3)
        offset = np.lib.format.open_memmap(draft, "w+", np.uint8, shape).offset
        by_row = {
            found.row: found for found in _decode_all(source, image_size, draft, offset, workers)
        }
        outcomes = [by_row[row] for row in range(len(samples))]
        problems = [f"  {samples[o.row].name}: {o.problem}" for o in outcomes if o.problem]
        if problems:
            heading = f"Fix or remove the unreadable files in {source.path} ({len(problems)}):"
            raise UserError("\n".join([heading, *problems]))
    with atomic(folder / store.INDEX) as draft:
        np.savez(
            draft,
            labels=_positions([sample.label for sample in samples]),
            domains=_positions([sample.domain for sample in samples]),
            sizes=np.array([outcome.size for outcome in outcomes]),
        )
    description = {"format": store.FORMAT, "name": source.name, **_describe(listing, outcomes)}
    write_json(folder / store.DESCRIPTION, description | {"stamp": stamp})
    for finding in data_findings(description):
        log.warning(
            "%s: %s", finding.summary, textwrap.shorten("; ".join(finding.details[:9]), 300)
        )
    log.info("Decoded %d images of %d classes.", len(samples), len(listing.classes))


def _positions(names: list[str]) -> np.typing.NDArray[np.int64]:
    position = {name: index for index, name in enumerate(sorted(set(names)))}
    return np.array([position[name] for name in names], dtype=np.int64)


def _decode_all(
    source: Source, image_size: int, images: Path, offset: int, workers: int
) -> Iterator[Outcome]:
    progress, done = Progress("Decoding", len(source.listing.samples), "image"), 0
    pending: deque[Future[list[Outcome]]] = deque()
    with ProcessPoolExecutor(workers) as pool:
        for chunk in _chunks(source, workers):
            pending.append(pool.submit(_decode_chunk, chunk, image_size, images, offset))
            if len(pending) > 3 * workers:
                yield from (outcomes := pending.popleft().result())
                progress.update(done := done + len(outcomes))
        for future in pending:
            yield from future.result()


def _chunks(source: Source, workers: int) -> Iterator[Chunk]:
    rows = {sample.name: row for row, sample in enumerate(source.listing.samples)}
    # Small enough that a few large images still reach every worker.
    length = min(FILES_PER_CHUNK, 1 + len(rows) // (16 * workers))
    chunk: Chunk = []
    held = 0
    for name, content in source.container.read(rows):
        chunk.append((rows[name], content))
        held += len(content) if isinstance(content, bytes) else 0
        if len(chunk) >= length or held >= BYTES_PER_CHUNK:
            yield chunk
            chunk, held = [], 0
    yield chunk


def _decode_chunk(chunk: Chunk, image_size: int, images: Path, offset: int) -> list[Outcome]:
    outcomes = []
    # Plain writes: a memory map would count against memory, and crash on a full disk.
    with images.open("r+b") as file:
        for row, content in chunk:
            try:
                encoded = as_bytes(content)
                pixels, size, repaired = decode(encoded, image_size)
            except (UserError, OSError) as error:
                outcomes.append(Outcome(row, problem=str(error)))
                continue
            file.seek(offset + row * pixels.nbytes)
            file.write(pixels.data)
            digests = bytes_digest(encoded), bytes_digest(pixels.data)
            outcomes.append(Outcome(row, None, size, repaired, *digests))
    return outcomes


def _describe(listing: Listing, outcomes: list[Outcome]) -> dict[str, Any]:
    samples, counts = listing.samples, listing.counts
    alike = defaultdict(list)
    for outcome in outcomes:
        alike[outcome.pixel_digest, outcome.size].append(samples[outcome.row])
    repeats = [group for group in alike.values() if len(group) > 1]
    gaps = {domain: [c for c, n in row.items() if not n] for domain, row in counts.items()}
    return {
        "images": len(samples),
        "classes": listing.classes,
        "counts": counts,
        "missing_classes": {domain: missing for domain, missing in gaps.items() if missing},
        "empty_folders": listing.empty_folders,
        "merged_names": listing.merged,
        "ignored_count": len(listing.ignored),
        "ignored": listing.ignored[:MAX_IGNORED_LISTED],
        "repaired": [samples[outcome.row].name for outcome in outcomes if outcome.repaired],
        "duplicated": [[sample.name for sample in group] for group in repeats],
        "leaks": [
            [sample.name for sample in group]
            for group in repeats
            if len({sample.domain for sample in group}) > 1
        ],
        "content": content_digest(listing, (outcome.file_digest for outcome in outcomes)),
    }

"""Decoding a whole dataset into one array, on all the cores given and in bounded memory."""

import json
import signal
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from readout_kd.datasets.containers import Content, as_bytes
from readout_kd.datasets.decode import decode
from readout_kd.datasets.likeness import LOOK, Looks, look_of
from readout_kd.datasets.ranges import ValueRange, range_for, shared_ranges
from readout_kd.datasets.source import Source, bytes_digest
from readout_kd.errors import UserError
from readout_kd.util.progress import Progress
from readout_kd.util.read_ahead import read_ahead

FILES_PER_CHUNK = 64
BYTES_PER_CHUNK = 2**23
MAX_PROBLEMS_LISTED = 100
# Grey levels between an image's darkest and brightest values.
BLANK_SPREAD = 8

Chunk = list[tuple[int, Content, list[ValueRange]]]


class Outcome(NamedTuple):
    problem: str | None = None
    size: tuple[int, int] = (0, 0)
    repaired: bool = False
    adjusted: bool = False
    extremes: ValueRange | None = None
    blank: bool = False
    file_digest: bytes = b""
    pixel_digest: bytes = b""


class DecodedDataset(NamedTuple):
    # By row.
    outcomes: list[Outcome]
    looks: Looks | None
    # By domain, for images of more than 8 bits.
    value_ranges: dict[str, list[ValueRange]]


def decode_dataset(source: Source, image_size: int, images: Path, workers: int) -> DecodedDataset:
    """Writes the pixels to `images`, as a NumPy array."""
    samples = source.listing.samples
    shape = (len(samples), image_size, image_size, 3)
    offset = np.lib.format.open_memmap(images, "w+", np.uint8, shape).offset
    outcomes = [Outcome()] * len(samples)
    looks = np.zeros(len(samples), LOOK) if source.finds_copies else None
    work = partial(_decode_chunk, image_size, images, offset, source.finds_copies)

    def decode_rows(rows: list[int], ranges: Mapping[str, list[ValueRange]], title: str) -> None:
        progress, done = Progress(title, len(rows), "image"), 0
        # At Ctrl-C the workers end at once, each without a traceback.
        quietly = (signal.SIGINT, signal.SIG_DFL)
        with ProcessPoolExecutor(workers, initializer=signal.signal, initargs=quietly) as pool:
            for found in read_ahead(
                pool, work, _chunks(source, rows, ranges, workers), 3 * workers
            ):
                for row, outcome, look in found:
                    outcomes[row] = outcome
                    if looks is not None and look:
                        looks[row] = np.frombuffer(look, LOOK)[0]
                progress.update(done := done + len(found))
        _require_readable(source, outcomes)

    decode_rows(list(range(len(samples))), {}, "Decoding")
    # Each deep image was scaled by a range of its own, since its domain's wasn't known yet.
    deep = {row: outcome.extremes for row, outcome in enumerate(outcomes) if outcome.extremes}
    by_domain = defaultdict(list)
    trained_on = {sample.domain for sample in samples if sample.split != "test"}
    for row, found in deep.items():
        # A test split must not change how its domain's training images look.
        if samples[row].split != "test" or samples[row].domain not in trained_on:
            by_domain[samples[row].domain].append(found)
    ranges = {domain: shared_ranges(own) for domain, own in by_domain.items()}
    again = [
        row
        for row, found in deep.items()
        if range_for(found, []) != range_for(found, ranges.get(samples[row].domain, []))
    ]
    if again:
        decode_rows(again, ranges, "Scaling")
    return DecodedDataset(outcomes, looks, ranges)


def _require_readable(source: Source, outcomes: list[Outcome]) -> None:
    samples = source.listing.samples
    problems = {samples[row].name: o.problem for row, o in enumerate(outcomes) if o.problem}
    if problems:
        listed = list(problems)[:MAX_PROBLEMS_LISTED]
        lines = [
            f"There are unreadable files in {source.path} ({len(problems)}):",
            *(f"  {name}: {problems[name]}" for name in listed),
            "Fix or remove them, or leave them out by adding this to the dataset's entry:",
            f"  exclude: {json.dumps(listed, ensure_ascii=False)}",
        ]
        raise UserError("\n".join(lines))


def _chunks(
    source: Source, rows: Iterable[int], ranges: Mapping[str, list[ValueRange]], workers: int
) -> Iterator[Chunk]:
    samples = source.listing.samples
    row_of = {samples[row].name: row for row in rows}
    # Small enough that a few large images still reach every worker.
    length = min(FILES_PER_CHUNK, 1 + len(row_of) // (16 * workers))
    chunk: Chunk = []
    held = 0
    for name, content in source.container.read(row_of):
        row = row_of[name]
        chunk.append((row, content, ranges.get(samples[row].domain, [])))
        held += len(content) if isinstance(content, bytes) else 0
        if len(chunk) >= length or held >= BYTES_PER_CHUNK:
            yield chunk
            chunk, held = [], 0
    yield chunk


def _decode_chunk(
    image_size: int, images: Path, offset: int, with_looks: bool, chunk: Chunk
) -> list[tuple[int, Outcome, bytes]]:
    found = []
    # Plain writes: a memory map would count against memory, and crash on a full disk.
    with images.open("r+b") as file:
        for row, content, ranges in chunk:
            try:
                encoded = as_bytes(content)
                image = decode(encoded, image_size, ranges, thumbnail=with_looks)
            except (UserError, OSError) as error:
                found.append((row, Outcome(problem=str(error)), b""))
                continue
            pixels = image.pixels
            file.seek(offset + row * pixels.nbytes)
            file.write(pixels.data)
            outcome = Outcome(
                size=image.size,
                repaired=image.repaired,
                adjusted=image.adjusted,
                extremes=image.extremes,
                blank=_is_blank(pixels),
                file_digest=bytes_digest(encoded),
                pixel_digest=bytes_digest(pixels.data),
            )
            found.append(
                (row, outcome, look_of(image.thumbnail).tobytes() if image.thumbnail else b"")
            )
    return found


def _is_blank(pixels: NDArray[np.uint8]) -> bool:
    # Most images show on the green of their diagonal that they aren't.
    if np.ptp(pixels[..., 1].diagonal()) > BLANK_SPREAD:
        return False
    return all(np.ptp(pixels[..., channel]) <= BLANK_SPREAD for channel in range(3))

"""Choosing the reader for a folder's or an archive's files, and putting its rows in order."""

import posixpath
import re
import unicodedata
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path, PurePosixPath

from readout_kd.datasets.builtin import BuiltIn
from readout_kd.datasets.columns import REQUIRED, required_columns_in
from readout_kd.datasets.containers import Container, as_bytes
from readout_kd.datasets.image_files import image_files
from readout_kd.datasets.layout import read_folders
from readout_kd.datasets.listing import EXCLUDED, ONLY_DOMAIN, UNLABELLED, Listing, some_of
from readout_kd.datasets.reading import Reading, is_excluded
from readout_kd.datasets.spellings import unify_spellings
from readout_kd.datasets.split_names import splits_of
from readout_kd.datasets.suffixes import suffix_of
from readout_kd.datasets.table import read_table, take_splits_from_folders
from readout_kd.datasets.table_text import read_cells
from readout_kd.errors import UserError
from readout_kd.util.names import name_key

AUGMENTED_COPY = re.compile(r"(.+)\.rf\.[0-9a-f]{32}\.")


def list_table(path: Path, reading: Reading) -> Listing:
    def locate(name: str) -> str | None:
        spellings = (name, *(unicodedata.normalize(form, name) for form in ("NFC", "NFD")))
        with suppress(OSError):
            return next((own for own in spellings if (path.parent / own).is_file()), None)
        return None

    if reading.levels:
        raise UserError("`levels` describes folders. For a table, set `columns`.")
    listing = Listing()
    _read_tables({path.name: as_bytes(path)}, locate, reading, listing)
    return listing


def list_files(container: Container, reading: Reading, benchmark: bool) -> Listing:
    """Folders give the labels, unless a table among them does."""
    names, folders = container.names(), Listing()
    images = image_files(container, names, folders, reading.exclude)
    tables = {} if benchmark or reading.levels else _label_tables(container, names, reading)
    meant = bool(reading.columns) or any(map(_is_metadata, tables))
    try:
        read_folders(images, folders, reading.levels, benchmark)
    except UserError:
        if not tables:
            raise
        folders.samples, meant = [], True
    if not tables:
        return folders

    listed = Listing(ignored=folders.ignored)
    on_disk = {unicodedata.normalize("NFC", name): name for name in names}
    try:
        _read_tables(
            tables, lambda name: on_disk.get(unicodedata.normalize("NFC", name)), reading, listed
        )
    except UserError:
        if meant:
            raise
        return folders
    if _adds_nothing(listed, folders) and not reading.columns:
        return folders
    if not meant:
        raise UserError(
            f"{some_of(sorted(tables))} and the folders describe the images differently. To read "
            "the table, give its path as the dataset's, or set `columns`. To read the folders, "
            "`exclude` the table."
        )
    unlisted = set(images) - {sample.name for sample in listed.samples}
    listed.left_out |= {EXCLUDED: folders.left_out[EXCLUDED], UNLABELLED: list(unlisted)}
    return listed


def put_in_order(listing: Listing, benchmark: BuiltIn | None) -> None:
    """A benchmark is split as DomainBed splits it, whatever folders its copy has."""
    if any(sample.split for sample in listing.samples):
        listing.samples = [
            sample._replace(split=None if benchmark else sample.split or "train")
            for sample in listing.samples
        ]
    unify_spellings(listing, benchmark)
    listing.samples.sort()
    listing.ignored.sort()


def group_augmented_copies(listing: Listing) -> None:
    """Roboflow's turned and cropped copies are known by their names alone."""
    for row, sample in enumerate(listing.samples):
        if not sample.group and (found := AUGMENTED_COPY.match(sample.name)):
            listing.samples[row] = sample._replace(group=f"{sample.split}:{found[1]}")


def _is_metadata(name: str) -> bool:
    """Hugging Face's name for the table that labels the images in its folder."""
    return posixpath.basename(name).lower() in ("metadata.csv", "metadata.jsonl")


def _label_tables(container: Container, names: list[str], reading: Reading) -> dict[str, bytes]:
    """The metadata files, or else the tables at the top, that have paths and labels."""
    tables = [
        name
        for name in names
        if name.lower().endswith((".csv", ".tsv", ".jsonl"))
        and not is_excluded(name, [".*", "__MACOSX", *reading.exclude])
    ]
    metadata = list(filter(_is_metadata, tables))
    top = min((name.count("/") for name in tables), default=0)
    candidates = metadata or [name for name in tables if name.count("/") == top]
    found = {}
    for name, content in container.read(candidates) if candidates else ():
        try:
            header = read_cells(text := as_bytes(content), suffix_of(name), reading.columns).header
        except (UserError, OSError) as error:
            if metadata or reading.columns:
                raise UserError(f"{name}: {error}") from None
            continue
        if required_columns_in(header, reading.columns) == len(REQUIRED):
            found[name] = text
    if reading.columns and not found:
        raise UserError(
            "`columns` is set, but no table in it has those columns. Give the table's own path."
        )
    return found


def _read_tables(
    tables: dict[str, bytes],
    locate: Callable[[str], str | None],
    reading: Reading,
    listing: Listing,
) -> None:
    stems = {name: PurePosixPath(name).stem for name in sorted(tables)}
    splits = splits_of(set(stems.values())) or {}
    if len(tables) > 1 and not splits and not all(map(_is_metadata, tables)):
        raise UserError(
            f"It has several tables of labels: {some_of(list(stems))}. Give one's path as the "
            "dataset's, or `exclude` the others."
        )
    for name, stem in stems.items():
        try:
            cells = read_cells(tables[name], suffix_of(name), reading.columns)
            samples = read_table(cells, posixpath.dirname(name), locate, reading, listing)
        except UserError as error:
            raise UserError(f"{name}: {error}") from None
        if again := {s.name for s in samples} & {s.name for s in listing.samples}:
            raise UserError(
                f"{name} lists images that another table lists: {some_of(sorted(again))}."
            )
        split = splits[stem].split if splits else None
        listing.samples += [sample._replace(split=sample.split or split) for sample in samples]
    if "split" not in reading.columns and not any(sample.split for sample in listing.samples):
        take_splits_from_folders(listing)


def _adds_nothing(table: Listing, folders: Listing) -> bool:
    by_name = {sample.name: sample for sample in folders.samples}
    return bool(by_name) and all(
        (same := by_name.get(row.name))
        and name_key(row.label) == name_key(same.label)
        and row.domain in (ONLY_DOMAIN, same.domain)
        and row.split in (None, same.split)
        and not row.group
        for row in table.samples
    )

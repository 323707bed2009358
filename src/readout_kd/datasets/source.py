"""A dataset's source files: what kind they are, what they list, and whether they changed."""

import hashlib
import os
import tarfile
import zipfile
from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from readout_kd.datasets.builtin import BUILT_IN, TERRA
from readout_kd.datasets.checks import check_against, check_trainable, leave_out_unseen_classes
from readout_kd.datasets.containers import Container, Folder, Tar, Zip, as_bytes
from readout_kd.datasets.listing import Listing, some_of
from readout_kd.datasets.reading import Reading
from readout_kd.datasets.rows import group_augmented_copies, list_files, list_table, put_in_order
from readout_kd.datasets.suffixes import (
    ARCHIVE_SUFFIXES,
    SPREADSHEET_SUFFIXES,
    TABLE_SUFFIXES,
    suffix_of,
)
from readout_kd.datasets.terra import find_camera_traps
from readout_kd.errors import UserError
from readout_kd.util.files import digest
from readout_kd.util.names import find_name


class Source:
    def __init__(self, name: str, path: Path, reading: Mapping[str, Any] | None = None) -> None:
        """`reading` has the fields of `Reading` that the user set."""
        self.name = name
        self.path = path
        self.benchmark = BUILT_IN.get(name)
        self._settings = dict(reading or {})
        self._reading = Reading(**self._settings)
        # The benchmarks are split as DomainBed splits them, copies and all.
        self.finds_copies = self._reading.find_copies and not self.benchmark
        self._is_table = path.is_file() and suffix_of(path.name) in TABLE_SUFFIXES
        self.container = Folder(path.parent) if self._is_table else self._open(path)

    def list_rows(self) -> Listing:
        """Every labelled image, whether or not there are enough to train on."""
        if self._is_table:
            listing = list_table(self.path, self._reading)
        elif list_own_rows := getattr(self.container, "list_rows", None):
            list_own_rows(listing := Listing())
        else:
            listing = list_files(self.container, self._reading, bool(self.benchmark))
        put_in_order(listing, self.benchmark)
        if isinstance(self.container, Zip):
            _require_known_encoding(self.container, listing)
        return listing

    @cached_property
    def listing(self) -> Listing:
        """The rows that runs train on and are scored on."""
        try:
            listing = self.list_rows()
            leave_out_unseen_classes(listing)
            if all(sample.split == "train" for sample in listing.samples):
                listing.samples = [sample._replace(split=None) for sample in listing.samples]
            if self.benchmark:
                check_against(self.benchmark, listing)
            check_trainable(listing)
        except UserError as error:
            raise UserError(f"Dataset '{self.name}' at {self.path}: {error}") from error
        if self.finds_copies:
            group_augmented_copies(listing)
        return listing

    @cached_property
    def quick_digest(self) -> str:
        """Changes whenever a row or a file may have, without reading any image."""
        found = hashlib.sha256(digest(self._settings).encode())
        files: list[str] | list[Path] = self.container.files
        if isinstance(self.container, Folder):
            root = str(self.container.root.resolve())
            # A Path for each image would triple a dry run.
            files = [os.path.join(root, sample.name) for sample in self.listing.samples]  # noqa: PTH118
            left_out = sorted(name for names in self.listing.left_out.values() for name in names)
            found.update(ascii([self.listing.samples, left_out]).encode())
        try:
            for file in files:
                status = os.stat(file)  # noqa: PTH116
                found.update(
                    f"{file!a} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}".encode()
                )
        except OSError as error:
            raise UserError(f"{error.filename} can't be read: {error.strerror}.") from error
        return found.hexdigest()[:16]

    def read_content(self) -> str:
        """The digest of the rows and their files' bytes, without decoding."""
        samples = self.listing.samples
        contents = self.container.read(sample.name for sample in samples)
        try:
            digests = {name: bytes_digest(as_bytes(content)) for name, content in contents}
        except OSError as error:
            raise UserError(f"{error.filename} can't be read: {error.strerror}.") from error
        return self.with_settings(self.files_digest(digests[sample.name] for sample in samples))

    def files_digest(self, files: Iterable[bytes]) -> str:
        """The same for a folder, an archive, a table or parquet with the same rows in one order."""
        samples = self.listing.samples
        parts: list[Any] = [self.listing.counts, hashlib.sha256(b"".join(files)).hexdigest()]
        if any(sample.split or sample.group for sample in samples):
            numbers: dict[str | None, int] = {None: 0}
            parts.append([(s.split, numbers.setdefault(s.group, len(numbers))) for s in samples])
        return digest(parts)

    def with_settings(self, files_digest: str) -> str:
        """`find_copies` may change the splits, though it changes no row."""
        return files_digest if self._reading.find_copies else digest([files_digest, "no copies"])

    def _open(self, path: Path) -> Container:
        if path.is_file():
            return self._open_files([path])
        if not path.is_dir():
            raise UserError(f"Dataset '{self.name}': there is no folder or file {path.absolute()}.")
        visible = sorted(child for child in path.iterdir() if not child.name.startswith("."))
        folders = [child.name for child in visible if child.is_dir()]
        # DomainBed keeps each benchmark in a folder of its own, under one root.
        if self.benchmark and (own := find_name(self.name, folders)):
            return self._open(path / own)
        if self.name == TERRA and (traps := find_camera_traps(path)):
            return traps
        if folders in ([], ["data"]) and (
            parquet := sorted(path.glob("data/*.parquet" if folders else "*.parquet"))
        ):
            return self._open_files(parquet)
        archives = [child for child in visible if child.name.lower().endswith(ARCHIVE_SUFFIXES)]
        return self._open_files(archives) if not folders and len(archives) == 1 else Folder(path)

    def _open_files(self, files: list[Path]) -> Container:
        first = files[0]
        if suffix_of(first.name) == "parquet":
            # pyarrow is slow to import, and most dry runs don't need it.
            from readout_kd.datasets.parquet import Parquet

            return Parquet(files, self._reading)
        if suffix_of(first.name) in SPREADSHEET_SUFFIXES:
            raise UserError(f"{first} is a spreadsheet's own file. Save the table as 'CSV UTF-8'.")
        if suffix_of(first.name) == "zip":
            return Zip(first)
        if first.name.lower().endswith(ARCHIVE_SUFFIXES) or tarfile.is_tarfile(first):
            return Tar(first)
        if zipfile.is_zipfile(first):
            return Zip(first)
        raise UserError(
            f"{first} is not a folder, a zip or tar archive, a table (.csv, .tsv, .txt or .jsonl) "
            "or a parquet file."
        )


def bytes_digest(content: bytes | memoryview) -> bytes:
    return hashlib.sha256(content).digest()[:12]


def _require_known_encoding(archive: Zip, listing: Listing) -> None:
    names = {name for sample in listing.samples for name in sample[:2]}
    parts = {part for name in names if not name.isascii() for part in name.split("/")}
    if parts and (garbled := sorted(parts & archive.legacy_names())):
        raise UserError(
            "The zip's folder names are in a legacy encoding that it doesn't name, so they would "
            f"read as {some_of(garbled)}. Unpack it on the computer that made it and use the "
            "folder, or make the zip again with UTF-8 names."
        )

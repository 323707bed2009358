"""A dataset's source files: what kind they are, what they list, and whether they changed."""

import errno
import hashlib
import os
import tarfile
import zipfile
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

from readout_kd.datasets.builtin import BUILT_IN, TERRA, TERRA_ANNOTATIONS, TERRA_IMAGES
from readout_kd.datasets.containers import MAX_FILE_BYTES, Container, Content, Folder, Tar, Zip
from readout_kd.datasets.layout import Listing, arrange
from readout_kd.datasets.terra import CameraTraps
from readout_kd.errors import UserError
from readout_kd.util.files import digest
from readout_kd.util.names import find_name

ARCHIVE_SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")


class Source:
    def __init__(self, name: str, path: Path) -> None:
        self.name = name
        self.path = path
        self.container = _open(name, path)

    @cached_property
    def listing(self) -> Listing:
        names = self.container.names()
        try:
            return arrange(names, BUILT_IN.get(self.name))
        except UserError as error:
            raise UserError(f"Dataset '{self.name}' at {self.path}: {error}") from error

    @cached_property
    def signature(self) -> str:
        """Changes whenever a file may have, without reading any."""
        files: list[str] | list[Path] = self.container.files
        if isinstance(self.container, Folder):
            root = str(self.container.root.resolve())
            files = [f"{root}/{sample.name}" for sample in self.listing.samples]
        signature = hashlib.sha256()
        for file in files:
            status = os.stat(file)  # noqa: PTH116 (a Path for each image would triple a dry run)
            signature.update(
                f"{file!a} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}".encode()
            )
        return signature.hexdigest()[:16]

    def read_content(self) -> str:
        """The digest that preparation would find, without decoding."""
        samples = self.listing.samples
        contents = self.container.read(sample.name for sample in samples)
        try:
            digests = {name: bytes_digest(as_bytes(content)) for name, content in contents}
        except OSError as error:
            raise UserError(f"{error.filename} can't be read: {error.strerror}.") from error
        return content_digest(self.listing, (digests[sample.name] for sample in samples))


def as_bytes(content: Content) -> bytes:
    if isinstance(content, bytes):
        return content
    if content.stat().st_size > MAX_FILE_BYTES:
        raise OSError(errno.EFBIG, "it is over the limit of 1 GiB a file", str(content))
    return content.read_bytes()


def bytes_digest(content: bytes | memoryview) -> bytes:
    return hashlib.sha256(content).digest()[:12]


def content_digest(listing: Listing, files: Iterable[bytes]) -> str:
    """The same for a folder, an archive or parquet with the same images in the same order."""
    return digest([listing.counts, hashlib.sha256(b"".join(files)).hexdigest()])


def _open(name: str, path: Path) -> Container:
    if path.is_file():
        return _open_files([path])
    if not path.is_dir():
        raise UserError(f"Dataset '{name}': there is no folder or file {path.absolute()}.")
    raw = [path / TERRA_IMAGES.path, path / TERRA_ANNOTATIONS.path]
    visible = sorted(child for child in path.iterdir() if not child.name.startswith("."))
    folders = [child.name for child in visible if child.is_dir()]
    # DomainBed keeps each benchmark in a folder of its own, under one root.
    if name in BUILT_IN and (own := find_name(name, folders)):
        return _open(name, path / own)
    if name == TERRA and not folders and all(file.is_file() for file in raw):
        return CameraTraps(*raw)
    if folders in ([], ["data"]) and (
        parquet := sorted(path.glob("data/*.parquet" if folders else "*.parquet"))
    ):
        return _open_files(parquet)
    archives = [child for child in visible if child.name.lower().endswith(ARCHIVE_SUFFIXES)]
    return _open_files(archives) if not folders and len(archives) == 1 else Folder(path)


def _open_files(files: list[Path]) -> Container:
    first = files[0]
    if first.suffix.lower() == ".parquet":
        # pyarrow is slow to import, and most dry runs don't need it.
        from readout_kd.datasets.parquet import Parquet

        return Parquet(files)
    if first.suffix.lower() == ".zip":
        return Zip(first)
    if first.name.lower().endswith(ARCHIVE_SUFFIXES) or tarfile.is_tarfile(first):
        return Tar(first)
    if zipfile.is_zipfile(first):
        return Zip(first)
    raise UserError(f"{first} is not a folder, a zip or tar archive, or a parquet file.")

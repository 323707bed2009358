"""Folders and archives, read in place. Nothing is unpacked, and no source is ever written to."""

import errno
import os
import posixpath
import stat
import tarfile
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Protocol

from readout_kd.datasets.suffixes import IMAGE_SUFFIXES, suffix_of
from readout_kd.errors import UserError
from readout_kd.spec.paths import RESOURCES, RESULTS

# A file's bytes, or its path where another process can read it for itself.
Content = bytes | Path

MAX_FILE_BYTES = 2**30
MAX_LINK_DEPTH = 8
UTF8_NAMES = 0x800


def as_bytes(content: Content) -> bytes:
    if isinstance(content, bytes):
        return content
    if content.stat().st_size > MAX_FILE_BYTES:
        raise OSError(errno.EFBIG, "it is over the limit of 1 GiB a file", str(content))
    return content.read_bytes()


class Container(Protocol):
    # The files on disk that hold the content, unless it is a plain folder.
    files: list[Path]

    def names(self) -> list[str]:
        """Relative paths with forward slashes. Those of folders end in one."""

    def read(self, names: Iterable[str]) -> Iterator[tuple[str, Content]]:
        """In whichever order is quickest."""


class Folder:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.files: list[Path] = []

    def names(self) -> list[str]:
        try:
            return list(self._walk(self.root, "", ()))
        except OSError as error:
            raise UserError(f"{error.filename} can't be read: {error.strerror}.") from error

    def _walk(self, folder: Path, prefix: str, ancestors: tuple[Path, ...]) -> Iterator[str]:
        real = folder.resolve()
        if any(ancestor.is_relative_to(real) for ancestor in ancestors):
            raise UserError(f"{folder} is a link that loops back to {real}. Remove the link.")
        with os.scandir(folder) as listing:
            entries = list(listing)
        names = {entry.name for entry in entries}
        is_working_folder = ".snakemake" in names or real == Path.cwd()
        for entry in entries:
            if entry.name in (".snakemake", ".git") or (is_working_folder and _is_ours(entry)):
                continue
            if entry.is_symlink() and not entry.name.startswith("."):
                entry.stat()  # A broken link may stand for a whole domain.
            if not entry.is_dir():
                yield prefix + entry.name
                continue
            yield f"{prefix}{entry.name}/"
            yield from self._walk(Path(entry), f"{prefix}{entry.name}/", (*ancestors, real))

    def read(self, names: Iterable[str]) -> Iterator[tuple[str, Content]]:
        return ((name, self.root / name) for name in names)


def _is_ours(entry: os.DirEntry[str]) -> bool:
    """Of an entry in a working folder. A class of the same name would hold images directly."""
    if entry.name not in (RESOURCES.name, RESULTS.name) or not entry.is_dir():
        return False
    return not any(suffix_of(path.name) in IMAGE_SUFFIXES for path in Path(entry).iterdir())


class Archive:
    """What zip and tar share: members' paths are checked, and links are followed inside."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.files = [path]
        self._member_of: dict[str, str] = {}

    def _entries(self) -> Iterator[tuple[str, str | None]]:
        """Each member's name, and a link's target relative to the archive's root."""
        raise NotImplementedError

    def _streams(self) -> Iterator[tuple[str, int, IO[bytes]]]:
        """Each regular member's name, size and content."""
        raise NotImplementedError

    def names(self) -> list[str]:
        links = {}
        with self._readable():
            for member, target in self._entries():
                name = self._inside(member, member)
                if target is not None:
                    links[name] = self._inside(target, member)
                elif name != ".":
                    self._member_of[name + "/" * member.endswith("/")] = member
        self._follow(links)
        return list(self._member_of)

    def _follow(self, links: dict[str, str]) -> None:
        members = self._member_of
        for link, target in links.items():
            if f"{link}/".startswith(f"{target}/") or target == ".":
                raise UserError(f"{self.path}: '{link}' is a link that loops back on itself.")
        for _ in range(MAX_LINK_DEPTH):
            before = len(members)
            for link, target in links.items():
                if target in members:
                    members[link] = members[target]
                else:
                    below = [name for name in members if name.startswith(f"{target}/")]
                    members.update({link + name[len(target) :]: members[name] for name in below})
            if len(members) == before:
                break
        else:
            raise UserError(f"{self.path}: its links loop: {', '.join(links)}.")
        for link in links.keys() - members.keys():
            if not any(name.startswith(f"{link}/") for name in members):
                raise UserError(f"{self.path}: '{link}' is a link that loops or leads nowhere.")

    def read(self, names: Iterable[str]) -> Iterator[tuple[str, Content]]:
        wanted = defaultdict(list)
        for name in names:
            wanted[self._member_of[name]].append(name)
        with self._readable():
            for member, size, stream in self._streams():
                if member not in wanted:
                    continue
                if size > MAX_FILE_BYTES:
                    raise UserError(f"{self.path}: '{member}' is over the limit of 1 GiB a file.")
                content = stream.read()
                yield from ((name, content) for name in wanted[member])

    def _inside(self, path: str, member: str) -> str:
        name = posixpath.normpath(path.replace("\\", "/"))
        if name.split("/")[0] in ("", "..") or name[1:3] == ":/":
            raise UserError(
                f"{self.path}: '{member}' points outside the archive, so it is refused."
            )
        return name

    @contextmanager
    def _readable(self) -> Iterator[None]:
        try:
            yield
        except (
            *(tarfile.TarError, zipfile.BadZipFile, zlib.error),
            *(EOFError, OSError, RuntimeError),
        ) as error:
            raise UserError(f"{self.path} is damaged, cut short or locked: {error}") from error


class Zip(Archive):
    def legacy_names(self) -> set[str]:
        """The parts of paths whose encoding is unknown. They were read as code page 437."""
        with self._readable(), zipfile.ZipFile(self.path) as archive:
            # Python's own archives flag their files as UTF-8, but not their folders.
            files = [info for info in archive.infolist() if not info.is_dir()]
        unflagged = [info for info in files if not info.flag_bits & UTF8_NAMES]
        names = {name for info in unflagged if (name := _zip_name(info)) == _as_stored(info)}
        return {part.strip() for name in names for part in name.split("/") if not part.isascii()}

    def _entries(self) -> Iterator[tuple[str, str | None]]:
        with zipfile.ZipFile(self.path) as archive:
            for info in archive.infolist():
                name, target = _zip_name(info), None
                if stat.S_ISLNK(info.external_attr >> 16):
                    target = posixpath.join(posixpath.dirname(name), archive.read(info).decode())
                yield name, target

    def _streams(self) -> Iterator[tuple[str, int, IO[bytes]]]:
        with zipfile.ZipFile(self.path) as archive:
            for info in archive.infolist():
                with archive.open(info) as stream:
                    yield _zip_name(info), info.file_size, stream


class Tar(Archive):
    def _entries(self) -> Iterator[tuple[str, str | None]]:
        with tarfile.open(self.path) as archive:
            for info in archive:
                if info.issym():
                    yield info.name, posixpath.join(posixpath.dirname(info.name), info.linkname)
                elif info.isfile() or info.isdir() or info.islnk():
                    yield info.name + "/" * info.isdir(), info.linkname or None
            # tarfile takes a file that stops between two members for a whole one.
            archive.fileobj.seek(archive.offset)
            if archive.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
                raise EOFError("it has no end marker")

    def _streams(self) -> Iterator[tuple[str, int, IO[bytes]]]:
        with tarfile.open(self.path) as archive:
            for info in archive:
                if info.isfile() and (stream := archive.extractfile(info)):
                    yield info.name, info.size, stream


def _as_stored(info: zipfile.ZipInfo) -> str:
    return info.filename.replace("\\", "/")


def _zip_name(info: zipfile.ZipInfo) -> str:
    name = _as_stored(info)
    if not info.flag_bits & UTF8_NAMES:
        # macOS and Info-ZIP write UTF-8 names without saying so, and Windows doesn't write them.
        with suppress(UnicodeError):
            return name.encode("cp437").decode()
    return name

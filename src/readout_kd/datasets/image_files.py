"""Which of a container's files are meant as images."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from readout_kd.datasets.containers import Container, Folder
from readout_kd.datasets.listing import EXCLUDED, HIDDEN, Listing
from readout_kd.datasets.reading import is_excluded
from readout_kd.datasets.suffixes import IMAGE_SUFFIXES, OTHER_SUFFIXES, suffix_of

CLUTTER = {"__macosx", "@eadir", "$recycle.bin", "__pycache__", "icon\r"}
HEAD_BYTES = 16


def image_files(
    container: Container, names: Iterable[str], listing: Listing, exclude: Iterable[str] = ()
) -> list[str]:
    """Notes the other files, and the folders without images, in `listing`."""
    images: list[str] = []
    unknown: list[str] = []
    # Whether each is hidden.
    folders: dict[str, bool] = {}
    for name in names:
        folder, _, file = name.rpartition("/")
        if folder not in folders:
            folders[folder] = any(map(_is_hidden_folder, folder.split("/")))
        suffix = suffix_of(file)
        if not file:
            continue
        if folders[folder] or file.startswith((".", "~$")) or suffix in OTHER_SUFFIXES:
            hidden_image = suffix in IMAGE_SUFFIXES and _may_be_a_class(folder) and file[0] != "."
            (listing.left_out[HIDDEN] if hidden_image else listing.ignored).append(name)
        elif exclude and is_excluded(name, exclude):
            listing.left_out[EXCLUDED].append(name)
        else:
            (images if suffix in IMAGE_SUFFIXES else unknown).append(name)
    for name, is_image in _sniffed(container, unknown):
        (images if is_image else listing.ignored).append(name)
    holding = [*images, *listing.left_out.get(EXCLUDED, [])]
    occupied = {
        up for folder in {n.rpartition("/")[0] for n in holding} for up in _ancestors(folder)
    }
    empty = [folder for folder, hidden in folders.items() if not hidden and folder not in occupied]
    listing.empty_folders = sorted(filter(None, empty))
    return images


def find_images(paths: Iterable[Path]) -> Iterator[Path]:
    """A file that is named is always tried. In a folder, only images are."""
    for path in paths:
        if path.is_dir():
            folder = Folder(path)
            names = sorted(image_files(folder, folder.names(), Listing()))
            yield from (path / name for name in names)
        else:
            yield path


def _ancestors(folder: str) -> Iterator[str]:
    while folder:
        yield folder
        folder = folder.rpartition("/")[0]


def _is_hidden_folder(name: str) -> bool:
    """No program hides a folder under a name like `.22 LR`."""
    return bool(re.match(r"\.(?!\d)|~\$", name)) or name.lower() in CLUTTER


def _may_be_a_class(folder: str) -> bool:
    hidden = [name.lower() for name in folder.split("/") if _is_hidden_folder(name)]
    return bool(hidden) and not {*CLUTTER, ".ipynb_checkpoints"} & set(hidden)


def _sniffed(container: Container, names: list[str]) -> Iterator[tuple[str, bool]]:
    if not names:
        return
    # Most dry runs get by without Pillow and its codecs.
    from readout_kd.datasets.decode import starts_like_an_image

    for name, content in container.read(names):
        head = _head(content) if isinstance(content, Path) else content[:HEAD_BYTES]
        yield name, head is None or starts_like_an_image(head)


def _head(path: Path) -> bytes | None:
    """None if the file can't be read. Decoding then names it, with all the others."""
    try:
        if not path.is_file():  # Opening a pipe would wait for ever.
            return b""
        with path.open("rb") as file:
            return file.read(HEAD_BYTES)
    except OSError:
        return None

"""Masks and thumbnails, which lie beside images and are not examples themselves."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator

from readout_kd.datasets.listing import COMPANIONS, Listing
from readout_kd.errors import UserError
from readout_kd.util.names import name_key

Folders = tuple[str, ...]
# The paths of the images in each folder that holds any.
Tree = dict[Folders, list[str]]

IMAGE_FOLDERS = {"image", "images", "img", "imgs", "jpegimages"}
WORDS = (
    r"mask|thumb|thumbnail|segmentation|seg|annotation|ground[_ -]?truth|gt|label|trimap|preview"
)
FOLDER = re.compile(rf"(?:{WORDS})s?")
# Such as `001_mask`, `001.thumb`, `001_mask_2` and `thumb_001`.
AFTER = re.compile(rf"(.+?)[_ .-](?:{WORDS})s?(?:[_ -]?\d+)?", re.IGNORECASE)
BEFORE = re.compile(rf"(?:{WORDS})[_ .-](.+)", re.IGNORECASE)


def without_companions(tree: Tree, listing: Listing) -> Tree:
    """A name alone isn't enough: `mask` may be a class."""
    parents = _parents_of_image_folders(tree)
    kept: Tree = {}
    for path, files in tree.items():
        companions = {name for name in files if _marked(name)}
        if companions:
            stems = set(map(_stem, files))
            companions = {name for name in companions if _marked(name) in stems}
        for depth in _companion_depths(path):
            beside = set(map(_stem, tree.get(path[:depth], [])))
            if path[:depth] in parents or _mostly_named_after(files, beside):
                companions = set(files)
        if companions:
            listing.left_out[COMPANIONS] += companions
        if len(companions) < len(files):
            kept[path] = [name for name in files if name not in companions]
    return kept


def ask_about_companions(tree: Tree) -> None:
    """Stop at what may be masks or thumbnails, but could be examples too."""
    suspects = {path: files for path, files in tree.items() if list(_companion_depths(path))}
    others = (
        {_stem(name) for path in tree.keys() - suspects for name in tree[path]}
        if suspects
        else set()
    )
    for path, files in suspects.items():
        for depth in _companion_depths(path):
            # In the singular, beside other classes, it is one of them.
            if path[depth].lower() == "mask" and depth == len(path) - 1:
                continue
            if _mostly_named_after(files, others):
                raise UserError(
                    f"The files in '{'/'.join(path)}' are named after other images, so they may be "
                    f"masks or thumbnails. If so, set `exclude: [{path[depth]}]`. If not, set "
                    "`levels`."
                )
    stems = Counter(name.rpartition(".")[0] for files in tree.values() for name in files)
    pngs = [name for files in tree.values() for name in files if name.lower().endswith(".png")]
    paired = [name for name in pngs if stems[name.rpartition(".")[0]] > 1]
    if len(paired) > 0.45 * stems.total():
        raise UserError(
            f"Each image has a PNG of the same name, such as '{paired[0]}', which may be its mask. "
            "If so, set `exclude: ['*.png']`. If not, set `levels`."
        )


def _parents_of_image_folders(tree: Tree) -> set[Folders]:
    """The folders that hold one such as `images`, and beside it only ones such as `masks`."""
    inside = defaultdict(set)
    for path in tree:
        for depth, name in enumerate(path):
            inside[path[:depth]].add(name_key(name))
    return {
        parent
        for parent, keys in inside.items()
        if keys & IMAGE_FOLDERS and all(map(FOLDER.fullmatch, keys - IMAGE_FOLDERS))
    }


def _companion_depths(path: Folders) -> Iterator[int]:
    return (depth for depth, name in enumerate(path) if FOLDER.fullmatch(name_key(name)))


def _stem(name: str) -> str:
    file = name.rpartition("/")[2]
    return file.rpartition(".")[0] or file


def _marked(name: str) -> str | None:
    """The stem of the image that this file's name says it belongs to."""
    found = AFTER.fullmatch(stem := _stem(name)) or BEFORE.fullmatch(stem)
    return found[1] if found else None


def _mostly_named_after(files: list[str], stems: set[str]) -> bool:
    return 2 * sum((_marked(name) or _stem(name)) in stems for name in files) > len(files)

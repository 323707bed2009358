"""Finding the folders that are splits, at whichever level they lie."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from readout_kd.batches.splits import Split
from readout_kd.datasets.companions import IMAGE_FOLDERS, Folders, Tree
from readout_kd.datasets.listing import REPEATED_SPLITS, UNLABELLED, Listing, some_of
from readout_kd.datasets.split_names import SplitName, plain_split, plain_splits, splits_of
from readout_kd.errors import UserError
from readout_kd.util.names import name_key

# Beside splits, these hold the same images again.
UNIONS = {"full", "all", "trainval"}


class Place(NamedTuple):
    """A folder of images."""

    folder: Folders
    # What is left of `folder` to name a domain and a class.
    path: Folders
    split: Split | None = None


class SplitFinder:
    def __init__(self, tree: Tree, listing: Listing, prefer_union: bool) -> None:
        """With `prefer_union`, a folder such as `full` is read in place of those it repeats."""
        self._tree, self._listing, self._prefer_union = tree, listing, prefer_union
        leaves = defaultdict(list)
        for folder in filter(None, tree):
            leaves[folder[:-1]].append(folder[-1])
        # Such as `train` beside `car`.
        self._classes = {
            name for names in leaves.values() if not all(map(plain_split, names)) for name in names
        }

    def places(self) -> list[Place]:
        return list(self._below(list(self._tree), Place((), ())))

    def _below(self, folders: list[Folders], here: Place) -> Iterator[Place]:
        if here.folder in self._tree:
            yield here
        children = _children(folders, len(here.folder))
        splits = self._splits_among(children, here)
        for name, inside in children.items():
            child = here._replace(folder=(*here.folder, name))
            if name in splits:
                split, rest = splits[name]
                child = child._replace(split="test" if here.split == "test" else split)
                child = child._replace(path=(*here.path, rest) if rest else here.path)
            elif len(children) > 1 or not _only_wraps(child):
                child = child._replace(path=(*here.path, name))
            yield from self._below(inside, child)

    def _splits_among(
        self, children: dict[str, list[Folders]], here: Place
    ) -> dict[str, SplitName]:
        """Removes from `children` the folders that lie beside splits and are left out."""
        depth = len(here.folder) + 1
        plain = plain_splits(children)
        flat = {name for name, inside in children.items() if max(map(len, inside)) == depth}
        unions = [name for name in children if name_key(name) in UNIONS]
        if unions and plain and not flat & set(unions):
            if self._prefer_union or set(plain.values()) == {"test"}:
                repeats = [name for name, split in plain.items() if split != "test"]
                self._leave_out(children, repeats, REPEATED_SPLITS)
                plain = {name: plain[name] for name in plain.keys() - repeats}
                plain[unions[0]] = "train"
            elif "train" in plain.values():
                self._leave_out(children, unions, REPEATED_SPLITS)
        if len(set(plain.values())) > 1 and not flat >= plain.keys():
            loose = [name for name, inside in children.items() if len(inside) == 1]
            self._leave_out(children, set(loose) - plain.keys(), UNLABELLED)
        if found := splits_of(children):
            return found
        if len(plain) == len(children) and not flat & self._classes:
            return {name: SplitName(split, "") for name, split in plain.items()}
        suspects = [
            name
            for name, split in plain.items()
            if (split == "test" and not here.split)
            or (name not in flat and not here.split and not _holds_splits(children[name], depth))
        ]
        if suspects:
            where = f"In '{'/'.join(here.folder)}'" if here.folder else "At its top"
            raise UserError(
                f"{where}, it is unclear whether these are splits: {some_of(sorted(plain))}. The "
                f"folders beside them aren't: {some_of(sorted(children.keys() - plain))}. Leave "
                "out what doesn't belong with `exclude`, or say what each level of folders means, "
                "as in `levels: [domain, class]`."
            )
        return {}

    def _leave_out(
        self, children: dict[str, list[Folders]], names: Iterable[str], why: str
    ) -> None:
        for name in names:
            for folder in children.pop(name):
                self._listing.left_out[why] += self._tree[folder]


def _children(folders: Iterable[Folders], depth: int) -> dict[str, list[Folders]]:
    children = defaultdict(list)
    for folder in folders:
        if len(folder) > depth:
            children[folder[depth]].append(folder)
    return dict(children)


def _holds_splits(folders: list[Folders], depth: int) -> bool:
    names = _children(folders, depth)
    return all(map(plain_split, names)) or bool(splits_of(names))


def _only_wraps(only_child: Place) -> bool:
    """Such as Office-31's `amazon/images`, or the inner folder of `cars_train/cars_train`."""
    *above, name = only_child.folder
    repeats_split = only_child.split and above[-1] == name and only_child.path[-1:] != (name,)
    return bool(repeats_split) or name_key(name) in IMAGE_FOLDERS

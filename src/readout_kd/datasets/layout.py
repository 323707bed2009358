"""From folders to rows. This is the only reader that guesses, and where it can't, it asks."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence

from readout_kd.datasets.companions import Tree, ask_about_companions, without_companions
from readout_kd.datasets.listing import ONLY_DOMAIN, UNLABELLED, Listing, Sample, some_of
from readout_kd.datasets.reading import Level
from readout_kd.datasets.split_folders import Place, SplitFinder
from readout_kd.datasets.split_names import plain_split, split_name, splits_of
from readout_kd.errors import UserError
from readout_kd.util.names import name_key

EXPECTED = """Images must lie as class/image, split/class/image or domain/class/image:
  photos/dog/001.jpg
  photos/cat/002.jpg
  sketches/dog/003.png
  sketches/cat/004.png
If the labels are in a table, give the table's path as the dataset's."""

UNLABELLED_FOLDER = re.compile(r"(unlabell?ed|nolabels?)(images|data|set)?")
# Names that say when, where or in which batch pictures were taken, and seldom what they show.
SERIES = re.compile(
    r"(19|20)\d\d([_.-]?\d\d){0,2}|(clip|video|vid|seq|sequence|session|batch|run|take|day|week"
    r"|cam|camera|site|patient|subject|scan|slide|part|fold|domain|location|hospital|device"
    r"|scanner|images?(part)?)(\d+|[a-f])"
)
SETTINGS = {
    *("photo", "photos", "sketch", "sketches", "cartoon", "painting", "artpainting", "clipart"),
    *("drawing", "real", "synthetic", "day", "night", "indoor", "outdoor", "studio", "field"),
    *("lab", "phone", "webcam", "dslr", "amazon", "product", "art", "realworld"),
}


def read_folders(
    images: Iterable[str], listing: Listing, levels: Sequence[Level] = (), benchmark: bool = False
) -> None:
    by_folder = defaultdict(list)
    for name in images:
        by_folder[name.rpartition("/")[0]].append(name)
    tree: Tree = {}
    for folder, files in by_folder.items():
        path = tuple(folder.split("/")) if folder else ()
        if any(UNLABELLED_FOLDER.fullmatch(name_key(name)) for name in path):
            listing.left_out[UNLABELLED] += files
        else:
            tree[path] = files
    tree = without_companions(tree, listing)
    if not tree:
        raise UserError(f"It holds no images with labels. {EXPECTED}")
    if levels:
        _read_levels(tree, levels, listing)
    else:
        ask_about_companions(tree)
        _infer_levels(tree, SplitFinder(tree, listing, prefer_union=benchmark).places(), listing)
    if not listing.samples:
        example = next(iter(tree.values()))[0]
        raise UserError(
            f"Its images are in no class folders: they lie like '{example}'. {EXPECTED}"
        )


def _read_levels(tree: Tree, levels: Sequence[Level], listing: Listing) -> None:
    listing.read_as = f"folders as {'/'.join(levels)}"
    start = _wrappers(tree, levels)
    needed = max(depth for depth, level in enumerate(levels) if level not in ("group", "ignore"))
    splits = {}
    if "split" in levels:
        depth = start + levels.index("split")
        names = {folder[depth] for folder in tree if len(folder) > start + needed}
        splits = splits_of(names) or {name: found for name in names if (found := split_name(name))}
        if unknown := sorted(names - splits.keys()):
            raise UserError(
                f"`levels` calls {some_of(unknown)} splits, but a split is named train, validation "
                "or test. Correct `levels`, or leave those folders out with `exclude`."
            )
    for folder, files in tree.items():
        if len(folder) <= start + needed:
            listing.left_out[UNLABELLED] += files
            continue
        parts, group = defaultdict(list), None
        for depth, (level, name) in enumerate(zip(levels, folder[start:], strict=False), start):
            parts[level].append(name)
            group = "/".join(folder[: depth + 1]) if level == "group" else group
        domain, label = "/".join(parts["domain"]) or ONLY_DOMAIN, "/".join(parts["class"])
        split = splits[parts["split"][0]].split if splits else None
        listing.samples += [Sample(domain, label, name, split, group) for name in files]
    if "split" not in levels and splits_of(listing.classes):
        raise UserError(
            f"`levels` makes {some_of(listing.classes)} the classes. It must name every level of "
            "folders from the top, so add `split` to it."
        )


def _wrappers(tree: Tree, levels: Sequence[Level]) -> int:
    """How many folders that hold everything, such as an archive's own, lie above `levels`."""
    start, deepest = 0, max(map(len, tree))
    while levels[0] != "ignore" and deepest > start + len(levels):
        names = {folder[start] for folder in tree if len(folder) > start}
        if len(names) > 1 or (levels[0] == "split" and plain_split(*names)):
            break
        start += 1
    return start


def _infer_levels(tree: Tree, places: list[Place], listing: Listing) -> None:
    places = _unwrapped(places)
    by_top = defaultdict(list)
    for place in places:
        if place.path:
            by_top[place.path[0]].append(place._replace(path=place.path[1:]))
    tops = {top: _unwrapped(inside) for top, inside in by_top.items()}
    has_domains = _has_domains(tree, tops)
    labelled = set()
    for top, inside in tops.items():
        for folder, path, split in inside:
            if path or not has_domains:
                domain, label = (top, path[0]) if has_domains else (ONLY_DOMAIN, top)
                listing.samples += [Sample(domain, label, name, split) for name in tree[folder]]
                labelled.add(folder)
    for place in places:
        if place.folder not in labelled:
            listing.left_out[UNLABELLED] += tree[place.folder]
    listing.read_as = f"folders as {'domain/class' if has_domains else 'classes'}"


def _unwrapped(places: list[Place]) -> list[Place]:
    """Without the levels at the top that have one folder. A stray image there stops nothing."""
    while len({place.path[0] for place in places if place.path}) == 1:
        has_images = any(len(place.path) == 1 for place in places)
        if has_images and len({place.path[1:] for place in places if place.path[1:]}) < 2:
            break
        places = [place._replace(path=place.path[1:]) for place in places]
    return places


def _has_domains(tree: Tree, tops: dict[str, list[Place]]) -> bool:
    """Whether the top folders are domains of classes, rather than classes themselves."""

    def images(places: Iterable[Place]) -> int:
        return sum(len(tree[place.folder]) for place in places)

    inner = {
        top: {place.path[0] for place in inside if place.path}
        for top, inside in tops.items()
        if 2 * images(p for p in inside if p.path or p.split == "test") >= images(inside)
    }
    inner = {top: names for top, names in inner.items() if names}
    shared = Counter(key for names in inner.values() for key in set(map(name_key, names)))
    nested = [place for top in inner for place in tops[top] if place.path]
    everything = [place for inside in tops.values() for place in inside]
    classes = sorted({name for names in inner.values() for name in names})
    if len(classes) > 1 and max(shared.values()) > 1 and 2 * len(inner) >= len(tops):
        if _are_conditions(classes) and not _are_conditions(inner):
            raise _question(f"{some_of(classes)} don't look like classes.", tops, inner)
        if len(deeper := _shared_below_classes(nested)) > 1 and not _are_conditions(deeper):
            doubt = f"Each of {some_of(classes)} holds {some_of(deeper)}, which may be the classes."
            raise _question(doubt, tops, inner)
        return True
    if 2 * images(nested) > images(everything):
        doubt = f"As domains, {some_of(sorted(inner))} would have no class in common, or only one."
        raise _question(doubt, tops, inner)
    if tops and all(SERIES.fullmatch(name_key(top)) for top in tops):
        raise UserError(
            f"{some_of(sorted(tops))} don't look like classes. If they are, set `levels: [class]`. "
            "If the labels are in a table, give the table's path as the dataset's."
        )
    return False


def _are_conditions(names: Collection[str]) -> bool:
    return all(SERIES.fullmatch(key) or key in SETTINGS for key in map(name_key, names))


def _shared_below_classes(places: list[Place]) -> list[str]:
    below: dict[str, set[str]] = defaultdict(set)
    for place in places:
        below[place.path[0]].update(place.path[1:2])
    return sorted(set.intersection(*below.values()))


def _question(doubt: str, tops: dict[str, list[Place]], inner: Iterable[str]) -> UserError:
    top = min(inner)
    example = max(tops[top], key=lambda place: len(place.path))
    names = (top, *example.path)
    readings: list[tuple[Level, ...]] = [
        ("domain", "class"),
        ("class", "domain"),
        ("class", "group"),
    ]
    if len(names) > 2:
        readings.append(("domain", "domain", "class"))
    lines = [f"{doubt} Say what each level of '{'/'.join(example.folder)}' means, with one of:"]
    for reading in readings:
        waiting, levels = list(zip(names, reading, strict=False)), []
        meaning = ", ".join(f"'{name}' is a {level}" for name, level in waiting)
        for name in example.folder:
            if waiting and name == waiting[0][0]:
                levels.append(waiting.pop(0)[1])
            elif waiting or split_name(name):
                levels.append("split" if split_name(name) and "split" not in levels else "ignore")
        lines.append(f"  levels: [{', '.join(levels)}]  # {meaning}")
    return UserError("\n".join(lines))

"""From a list of paths to each image's domain and class."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from readout_kd.batches.splits import MIN_IMAGES_PER_DOMAIN, SplitCounts
from readout_kd.datasets.builtin import BuiltIn
from readout_kd.errors import UserError
from readout_kd.util.names import find_name, name_key

EXPECTED = """The layout expected is domain/class/image, with at least two domains:
  photos/dog/001.jpg
  photos/cat/002.jpg
  sketches/dog/003.png
  sketches/cat/004.png"""

PARTS = {
    *("train", "training", "val", "valid", "validation", "crossval", "dev", "eval"),
    *("test", "testing", "full", "trainset", "valset", "testset"),
}
CLUTTER = {"__macosx", "@eadir", "$recycle.bin", "__pycache__", "icon\r"}
# Whatever else lies in a class folder must decode, so that no image is dropped for its name.
DOCUMENT_NAMES = {"readme", "license", "licence", "copying", "notice", "makefile"}
DOCUMENT_SUFFIXES = {
    *("txt", "md", "rst", "rtf", "pdf", "doc", "docx", "html", "htm", "log", "url", "lnk"),
    *("csv", "tsv", "xls", "xlsx", "json", "jsonl", "xml", "yaml", "yml", "toml", "parquet"),
    *("db", "ini", "cfg", "xmp", "aae", "identifier", "md5", "sha256", "cache", "bak", "tmp"),
    *("py", "ipynb", "sh", "m", "mat", "pkl", "lst", "zip", "tar", "gz", "tgz"),
}

Folders = tuple[str, ...]
# The file names in each folder that holds any.
Tree = dict[Folders, list[str]]


class Sample(NamedTuple):
    domain: str
    label: str
    name: str


@dataclass
class Listing:
    samples: list[Sample] = field(default_factory=list)
    ignored: list[str] = field(default_factory=list)
    empty_folders: list[str] = field(default_factory=list)
    # The name in use, and the spellings that it stands for.
    merged: dict[str, list[str]] = field(default_factory=dict)

    @property
    def classes(self) -> list[str]:
        return sorted({sample.label for sample in self.samples})

    @property
    def splits(self) -> SplitCounts:
        return {}

    @property
    def counts(self) -> dict[str, dict[str, int]]:
        found, classes = Counter(sample[:2] for sample in self.samples), self.classes
        domains = sorted({domain for domain, _ in found})
        return {domain: {label: found[domain, label] for label in classes} for domain in domains}


def arrange(names: Iterable[str], benchmark: BuiltIn | None = None) -> Listing:
    listing = Listing()
    tree = _without_wrappers(_candidates(names, listing), listing)
    if _is_split_level(tree, depth_below=2):
        tree = _merge_parts(tree, listing)
    _require_two_levels(tree)
    placed: Tree = defaultdict(list)
    for domain, subtree in _children(tree).items():
        for label, files in _classes(domain, subtree, listing).items():
            placed[domain, label] += files
    domain_names = _spellings([domain for domain, _ in placed], listing)
    class_names = _spellings([label for _, label in placed], listing)
    if benchmark:
        _use_published_names(domain_names, class_names, benchmark)
    listing.samples = sorted(
        Sample(domain_names[domain], class_names[label], name)
        for (domain, label), files in placed.items()
        for name in files
    )
    listing.ignored.sort()
    if benchmark:
        _check_against(benchmark, listing)
    _check_usable(listing)
    return listing


def _candidates(names: Iterable[str], listing: Listing) -> Tree:
    by_folder = defaultdict(list)
    for name in names:
        folder, _, file = name.rpartition("/")
        by_folder[folder].append((file, name))
    tree: Tree = {}
    without_images = []
    for folder, entries in by_folder.items():
        path = tuple(folder.split("/")) if folder else ()
        hidden = any(map(_is_clutter, path))
        for file, name in entries:
            if file and (hidden or _is_clutter(file) or _is_document(file)):
                listing.ignored.append(name)
            elif file:
                tree.setdefault(path, []).append(name)
        if path and not hidden:
            without_images.append(path)
    if not tree:
        raise UserError(f"It holds no images. {EXPECTED}")
    occupied = {path[:depth] for path in tree for depth in range(len(path) + 1)}
    listing.empty_folders = sorted("/".join(p) for p in without_images if p not in occupied)
    return tree


def is_ignored(name: str) -> bool:
    """Whether a relative path is clutter or a document, and so isn't expected to be an image."""
    parts = name.split("/")
    return any(map(_is_clutter, parts)) or _is_document(parts[-1])


def _is_clutter(name: str) -> bool:
    return name.startswith((".", "~$")) or name.lower() in CLUTTER


def _is_document(file: str) -> bool:
    lowered = file.lower()
    return lowered in DOCUMENT_NAMES or (
        "." in file and lowered.rpartition(".")[2] in DOCUMENT_SUFFIXES
    )


def _children(tree: Tree) -> dict[str, Tree]:
    children: dict[str, Tree] = defaultdict(dict)
    for path, files in tree.items():
        children[path[0]][path[1:]] = files
    return children


def _without_wrappers(tree: Tree, listing: Listing) -> Tree:
    """Descend to the level of domains. Loose files above it, such as a logo, are ignored."""
    while max(map(len, tree)) >= 2:
        listing.ignored += tree.pop((), [])
        children = _children(tree)
        if len(children) > 1 or max(map(len, tree)) == 2:
            break
        (tree,) = children.values()
    return tree


def _require_two_levels(tree: Tree) -> None:
    if max(map(len, tree)) < 2:
        example = next(iter(tree.values()))[0]
        raise UserError(f"It has no domain level: its images lie like '{example}'. {EXPECTED}")


def _is_split_level(tree: Tree, depth_below: int) -> bool:
    """Whether the top folders are train, test and the like. Alone, `train` may be a vehicle."""
    return all(len(path) > depth_below and name_key(path[0]) in PARTS for path in tree)


def _merge_parts(tree: Tree, listing: Listing) -> Tree:
    # In the older VLCS layout, `full` repeats all the other parts but `test`.
    has_full = any(name_key(path[0]) == "full" for path in tree)
    merged: Tree = defaultdict(list)
    for path, files in tree.items():
        if has_full and name_key(path[0]) not in ("full", "test"):
            listing.ignored += files
        else:
            merged[path[1:]] += files
    return merged


def _classes(domain: str, tree: Tree, listing: Listing) -> dict[str, list[str]]:
    """A domain's images by class. Folders inside a class folder belong to that class."""
    while True:
        if () in tree:
            raise UserError(f"'{tree[()][0]}' is in no class folder. {EXPECTED}")
        children = _children(tree)
        if _is_split_level(tree, depth_below=1):
            tree = _merge_parts(tree, listing)
        elif len(children) == 1 and min(map(len, tree)) > 1:
            (tree,) = children.values()  # Such as Office-31's amazon/images/.
        else:
            break
    parts = sorted(name for name in children if name_key(name) in PARTS)
    nested = [
        name
        for name in parts
        if () not in children[name] and not _is_split_level(children[name], depth_below=0)
    ]
    if nested or len(parts) == len(children) > 1:
        raise UserError(
            f"In '{domain}', it is unclear whether {', '.join(parts)} are classes or parts of a "
            f"split. Parts must hold class folders and have no others beside them. {EXPECTED}"
        )
    return {
        label: [name for files in subtree.values() for name in files]
        for label, subtree in children.items()
    }


def _spellings(names: list[str], listing: Listing) -> dict[str, str]:
    """Maps each spelling to the commonest one of the same name."""
    groups: dict[str, Counter[str]] = defaultdict(Counter)
    for name in names:
        groups[name_key(name)][name] += 1
    chosen: dict[str, str] = {}
    for group in groups.values():
        commonest = max(group, key=lambda name: (group[name], name))
        # Bytes that aren't UTF-8 reach Python as surrogates, which no report could hold.
        text = commonest.encode(errors="backslashreplace").decode()
        shown = unicodedata.normalize("NFC", text).strip()
        chosen |= dict.fromkeys(group, shown)
        if len(group) > 1:
            listing.merged[shown] = sorted(group)
    return chosen


def _use_published_names(
    domains: dict[str, str], classes: dict[str, str], benchmark: BuiltIn
) -> None:
    known = {domain: domain for domain in benchmark.domains} | benchmark.domain_aliases
    for spelling in domains:
        if match := find_name(spelling, known):
            domains[spelling] = known[match]
    numbered = {str(number): name for number, name in enumerate(benchmark.class_names)}
    if classes.keys() <= numbered.keys():
        classes.update(numbered)


def _check_against(benchmark: BuiltIn, listing: Listing) -> None:
    found = Counter(sample.domain for sample in listing.samples)
    if found in benchmark.editions and len(listing.classes) == benchmark.classes:
        return
    expected = min(benchmark.editions, key=lambda e: abs(sum(e.values()) - found.total()))
    lines = [
        f"  {domain}: expected {expected.get(domain, 0):,}, found {found[domain]:,}"
        for domain in sorted(expected | found)
    ]
    lines.append(f"  classes: expected {benchmark.classes}, found {len(listing.classes)}")
    raise UserError(
        "\n".join([f"This is not a complete copy of {benchmark.title}.", *lines])
        + "\nTo use it as it is, give the dataset a name of your own."
    )


def _check_usable(listing: Listing) -> None:
    counts = listing.counts
    if len(counts) < 2:
        raise UserError(
            f"It has one domain, '{next(iter(counts))}', so none can be held out; or it has no "
            f"domain level. {EXPECTED}"
        )
    present = {domain: {c for c, n in row.items() if n} for domain, row in counts.items()}
    for domain, classes in present.items():
        if not any(classes & others for other, others in present.items() if other != domain):
            some = ", ".join(sorted(classes)[:5])
            raise UserError(
                f"'{domain}' has no class in common with another domain: it has {some}. {EXPECTED}"
            )
        if (total := sum(counts[domain].values())) < MIN_IMAGES_PER_DOMAIN:
            raise UserError(
                f"'{domain}' has {total} images. A domain needs at least {MIN_IMAGES_PER_DOMAIN}."
            )
    if len(listing.classes) < 2:
        raise UserError(f"It has one class, '{listing.classes[0]}'. {EXPECTED}")

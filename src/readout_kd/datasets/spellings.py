"""One name for each domain and class, however its folders or rows spell it."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable

from readout_kd.datasets.builtin import BuiltIn
from readout_kd.datasets.listing import Listing
from readout_kd.util.names import find_name, name_key

# Full-width letters, and characters of no width.
KEYBOARD_VARIANTS = {code + 0xFEE0: code for code in range(0x21, 0x7F)} | dict.fromkeys(
    (0x200B, 0xFEFF)
)


def unify_spellings(listing: Listing, benchmark: BuiltIn | None) -> None:
    """`Dog` in one domain is `dog` in another. Side by side, `A` and `a` are two classes."""
    places = Counter((s.domain, s.split, s.label) for s in listing.samples)
    domains = _commonest([(own[0], own[1], n) for own, n in places.items()], set(), listing)
    side_by_side = defaultdict(set)
    for domain, split, label in places:
        if split != "test":
            side_by_side[domains[domain], split, loose_key(label)].add(_as_typed(label))
    distinct = {key for (_, _, key), names in side_by_side.items() if len(names) > 1}
    classes = _commonest([(own[2], own[1], n) for own, n in places.items()], distinct, listing)
    if benchmark:
        _use_published_names(domains, classes, benchmark)
    if any(old != new for names in (domains, classes) for old, new in names.items()):
        listing.samples = [
            sample._replace(domain=domains[sample.domain], label=classes[sample.label])
            for sample in listing.samples
        ]


def _commonest(
    uses: Iterable[tuple[str, str | None, int]], distinct: set[str], listing: Listing
) -> dict[str, str]:
    """Maps each spelling to the one that most folders, or most of a table's rows, have."""
    by_images = listing.from_table
    groups: dict[str, Counter[str]] = defaultdict(Counter)
    for name, split, images in uses:
        key = loose_key(name)
        # The test split has no say, since names set the order of the classes.
        groups[_as_typed(name) if key in distinct else key][name] += (split != "test") * (
            images if by_images else 1
        )
    chosen: dict[str, str] = {}
    for group in groups.values():
        shown = _shown(max(group, key=lambda name: (group[name], name)))
        chosen |= dict.fromkeys(group, shown)
        if len(group) > 1:
            listing.merged[shown] = sorted(group)
    listing.merged = dict(sorted(listing.merged.items()))
    return chosen


def loose_key(name: str) -> str:
    return name_key(_as_typed(name).rstrip(".,;") or name)


def _as_typed(name: str) -> str:
    """Without what only tells keyboards apart: kinds of space, and the width of letters."""
    return " ".join(_shown(name).translate(KEYBOARD_VARIANTS).split())


def _shown(name: str) -> str:
    # Bytes that aren't UTF-8 reach Python as surrogates, which no report could hold.
    text = name.encode(errors="backslashreplace").decode()
    return unicodedata.normalize("NFC", text).strip()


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

"""What a reader should know about a dataset before trusting results on it.

A description of format 1 lacks the keys that are read here with `get`.
"""

import textwrap
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from readout_kd.datasets.listing import HIDDEN, UNSEEN_CLASS, some_of
from readout_kd.datasets.spellings import loose_key

Description = dict[str, Any]

# A class is rare below this share of an even split, or with fewer images than this.
RARE_SHARE = 0.1
RARE_IMAGES = 10
# Always giving the commonest class flatters accuracy if it scores this, and well above chance.
MAJORITY_SHARE = 0.65
# With this many images, a 95% interval on accuracy is still about 10 points either way.
FEW_IMAGES = 100


class Finding(NamedTuple):
    summary: str
    details: list[str]
    serious: bool = False


def data_summary(description: Description) -> list[str]:
    """The lines that are printed before training."""
    counts, splits = description["counts"], description.get("splits")
    sizes = [f"{domain} ({sum(row.values()):,})" for domain, row in counts.items()]
    classes = [f"{label} ({images:,})" for label, images in _class_totals(description).items()]
    read_as = f", read from {description['read_as']}" if description.get("read_as") else ""
    lines = [f"Dataset '{description['name']}' has {description['images']:,} images{read_as}."]
    if len(counts) > 1:
        lines.append(f"Domains ({len(counts)}): {some_of(sizes, 12)}.")
    else:
        lines.append(
            "Domains: only one, so its scores are same-domain and say nothing of a new one."
        )
    lines.append(f"Classes ({len(classes)}): {some_of(classes, 12)}.")
    if splits:
        totals: Counter[str] = sum(map(Counter, splits.values()), Counter())
        given = ", ".join(f"{split} ({images:,})" for split, images in totals.items())
        taken = "" if totals["validation"] else " Some of train is kept for validation."
        lines.append(f"Splits: {given}.{taken}")
    else:
        lines.append("Splits: none are given, so some of each domain is kept for validation.")
    for summary, details, serious in data_findings(description):
        listed = textwrap.shorten("; ".join(details[:5]), 200, placeholder=" …")
        more = "; …" if len(details) > 5 and not listed.endswith("…") else ""
        lines.append(f"{'Warning: ' * serious}{summary}: {listed}{more}")
    return [lines[0], *(f"  {line}" for line in lines[1:])]


def data_findings(description: Description) -> Iterator[Finding]:
    findings = [
        *_copies(description),
        *_misleading(description),
        *_left_out(description),
        *_as_read(description),
    ]
    return iter(sorted((f for f in findings if f.details), key=lambda f: not f.serious))


def _copies(description: Description) -> Iterator[Finding]:
    def sets(named: list[list[str]]) -> list[str]:
        return [" = ".join(own[:10]) + " = …" * (len(own) > 10) for own in named]

    if not description.get("finds_copies"):
        leaks = description["leaks"]
        leaking = {own[0] for own in leaks}
        repeats = [own for own in description["duplicated"] if own[0] not in leaking]
        summary = (
            f"Leak: images in more than one domain ({len(leaks)}), so test images are trained on"
        )
        yield Finding(summary, sets(leaks), serious=True)
        yield Finding(f"Images repeated within a domain ({len(repeats)})", sets(repeats))
    if not (groups := description.get("groups")):
        return
    sizes = _domain_totals(description)
    for key, where in (("across_domains", "another domain"), ("across_splits", "an earlier split")):
        found = groups[key]
        yield Finding(
            f"Images with a near-copy or a member of their group in {where} "
            f"({sum(found.values()):,}) are left out of the scores of models that saw it",
            [f"{domain}: {images:,} of {sizes[domain]:,}" for domain, images in found.items()],
            serious=any(images > 0.1 * sizes[domain] for domain, images in found.items()),
        )
    if groups["grouped_images"]:
        summary = f"Near-copies and members of one group ({groups['grouped_images']:,} images)"
        yield Finding(f"{summary} stay on one side of each split", sets(groups["examples"]))
    yield Finding("Near-copies with different labels", sets(groups["mixed_labels"]))
    if groups["largest"] > max(10, 0.2 * min(sizes.values())):
        advice = "if its images merely look alike, set `find_copies: false`"
        details = [f"it has {groups['largest']:,} images", advice]
        yield Finding("One group is so large that it makes the splits uneven", details, True)


def _misleading(description: Description) -> Iterator[Finding]:
    totals, images = _class_totals(description), description["images"]
    [(commonest, most)] = totals.most_common(1)
    even = images / len(totals)
    rare = {
        c: n for c, n in totals.items() if n < RARE_SHARE * even or n < min(RARE_IMAGES, even / 2)
    }
    yield Finding(
        "Rare classes hardly count in accuracy, so check their recall",
        [f"{label}: {n:,} of {images:,} images" for label, n in rare.items()],
        serious=True,
    )
    if most >= MAJORITY_SHARE * images:
        baseline = (
            f"always answering '{commonest}', the majority, scores {100 * most / images:.1f}%"
        )
        yield Finding("The classes are imbalanced", [baseline], serious=True)
    distinct = description.get("groups", {}).get("per_domain") or _domain_totals(description)
    yield Finding(
        "Domains so small that their scores can be off by 10 points or more",
        [f"{domain}: {n} distinct images" for domain, n in distinct.items() if n < FEW_IMAGES],
        serious=True,
    )
    small = [
        f"{domain}: {n} {split} images"
        for domain, own in description.get("splits", {}).items()
        for split, n in own.items()
        if split != "train" and 0 < n < FEW_IMAGES
    ]
    yield Finding("Splits so small that their scores can be off by 10 points or more", small, True)
    if blank := description.get("blank"):
        serious = blank["count"] > 0.01 * images
        yield Finding(
            f"Blank images, of one flat colour ({blank['count']:,})", blank["files"], serious
        )


def _left_out(description: Description) -> Iterator[Finding]:
    for why, found in description.get("left_out", {}).items():
        serious = why in (HIDDEN, UNSEEN_CLASS)
        yield Finding(f"Images left out, {why} ({found['count']:,})", found["files"], serious)
    yield Finding(f"Files ignored ({description['ignored_count']})", description["ignored"])
    yield Finding("Columns not used", description.get("unused_columns", []))
    yield Finding("Folders with no images", description["empty_folders"])


def _as_read(description: Description) -> Iterator[Finding]:
    gaps, merged = description["missing_classes"], description["merged_names"]
    yield Finding(
        "Some domains lack some classes", [f"{d}: {', '.join(c)}" for d, c in gaps.items()]
    )
    yield Finding("Spellings read as one name", [f"{n}: {', '.join(s)}" for n, s in merged.items()])
    alike = defaultdict(list)
    for label in description["classes"]:
        alike[loose_key(label)].append(label)
    yield Finding(
        "Names that differ only in case, spacing or punctuation are read as different classes",
        [" and ".join(map(repr, labels)) for labels in alike.values() if len(labels) > 1],
        serious=True,
    )
    yield Finding("Truncated JPEGs, read as far as they go", description["repaired"])
    yield Finding(
        "Images of more than 8 bits are scaled from black to white over these values",
        [
            f"{domain}: {low:g} to {high:g}"
            for domain, ranges in description.get("value_ranges", {}).items()
            for _, low, high in ranges
        ],
    )


def _class_totals(description: Description) -> Counter[str]:
    totals: Counter[str] = Counter()
    for row in description["counts"].values():
        totals.update(row)
    return totals


def _domain_totals(description: Description) -> dict[str, int]:
    return {domain: sum(row.values()) for domain, row in description["counts"].items()}

"""What is recorded about a dataset, for its users and for the runs that train on it."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np

from readout_kd.batches.splits import SPLITS
from readout_kd.datasets.decoding import DecodedDataset
from readout_kd.datasets.groups import Groups, components
from readout_kd.datasets.listing import Sample
from readout_kd.datasets.source import Source
from readout_kd.util.files import digest

# Of files or groups of one kind. Their counts are complete.
MAX_LISTED = 1000


def describe(source: Source, decoded: DecodedDataset, groups: Groups) -> dict[str, Any]:
    listing, outcomes = source.listing, decoded.outcomes
    samples, counts = listing.samples, listing.counts
    gaps = {domain: [c for c, n in row.items() if not n] for domain, row in counts.items()}
    blank = [s.name for s, outcome in zip(samples, outcomes, strict=True) if outcome.blank]
    repeats = _sets_of(samples, (None if o.blank else (o.pixel_digest, o.size) for o in outcomes))
    leaks = [own for own in repeats if len({sample.domain for sample in own}) > 1]
    return {
        "name": source.name,
        "images": len(samples),
        "classes": listing.classes,
        "counts": counts,
        "splits": listing.splits,
        "read_as": listing.read_as,
        "unused_columns": listing.unused_columns,
        "missing_classes": {domain: missing for domain, missing in gaps.items() if missing},
        "empty_folders": listing.empty_folders,
        "merged_names": listing.merged,
        "ignored_count": len(listing.ignored),
        "ignored": listing.ignored[:MAX_LISTED],
        "left_out": {why: _counted(names) for why, names in listing.left_out.items() if names},
        "repaired": [
            s.name for s, outcome in zip(samples, outcomes, strict=True) if outcome.repaired
        ],
        "blank": _counted(blank),
        "value_ranges": decoded.value_ranges,
        "duplicated": _names(repeats),
        "leaks": _names(leaks),
        "groups": _describe_groups(samples, groups),
        "finds_copies": source.finds_copies,
        **_digests(source, decoded, groups),
    }


def _digests(source: Source, decoded: DecodedDataset, groups: Groups) -> dict[str, str]:
    """Runs record `content`. It is the files' digest, unless decoding or grouping adds to them."""
    files = source.files_digest(outcome.file_digest for outcome in decoded.outcomes)
    adjusted = [row for row, outcome in enumerate(decoded.outcomes) if outcome.adjusted]
    grouped = (groups.of_row != np.arange(len(groups.of_row))).any() or len(groups.links)
    found = [adjusted, decoded.value_ranges, groups.of_row.tolist(), groups.links.tolist()]
    content = digest([files, *found]) if adjusted or grouped else files
    read = source.with_settings(files)
    return {"content": content} if content == read else {"content": content, "files": read}


def _describe_groups(samples: list[Sample], groups: Groups) -> dict[str, Any]:
    firsts, sizes = np.unique(groups.of_row, return_counts=True)
    size_of = dict(zip(firsts.tolist(), sizes.tolist(), strict=True))
    across: dict[str, set[int]] = {"domains": set(), "splits": set()}
    for pair in groups.links.tolist():
        one, other = (samples[first] for first in pair)
        if one.domain != other.domain:
            across["domains"].update(pair)
        else:
            across["splits"].add(
                max(pair, key=lambda row: SPLITS.index(samples[row].split or "train"))
            )
    shared: dict[str, Counter[str]] = {kind: Counter() for kind in across}
    for kind, linked in across.items():
        for first in sorted(linked):
            shared[kind][samples[first].domain] += size_of[first]
    joined = _sets_of(samples, components(groups.of_row, groups.links).tolist())
    return {
        "per_domain": Counter(samples[first].domain for first in size_of),
        "largest": int(sizes.max()),
        "grouped_images": int(sizes[sizes > 1].sum()),
        # By domain, the images with a copy in another domain, or in an earlier split of their own.
        "across_domains": shared["domains"],
        "across_splits": shared["splits"],
        "mixed_labels": _names(
            [own for own in joined if len({s.label for s in own if not s.group}) > 1][:MAX_LISTED]
        ),
        "examples": _names(joined[:MAX_LISTED]),
    }


def _sets_of(samples: list[Sample], keys: Iterable[Hashable]) -> list[list[Sample]]:
    """The samples that share a key other than None with another."""
    alike = defaultdict(list)
    for sample, key in zip(samples, keys, strict=True):
        alike[key].append(sample)
    return [own for key, own in alike.items() if key is not None and len(own) > 1]


def _names(sets: list[list[Sample]]) -> list[list[str]]:
    return [[sample.name for sample in own[:MAX_LISTED]] for own in sets]


def _counted(names: list[str]) -> dict[str, Any]:
    return {"count": len(names), "files": sorted(names)[:MAX_LISTED]}

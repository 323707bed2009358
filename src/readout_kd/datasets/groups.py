"""Finding the images that must stay on one side of every split, in near-linear time.

A subset is one split of one domain. Groups lie within a subset, and links join groups of two. Each
is found from those subsets' images alone, so that neither a held-out domain nor a test split can
change how the other images are divided.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from readout_kd.batches.splits import Rows
from readout_kd.datasets.likeness import MAX_AVERAGE_HASH_DISTANCE, Looks, are_copies

# For each hash: how often images are sorted by a sample of its bits, and in how many of its bits
# two neighbours may differ.
SORTINGS = {"even": (20, 36), "coarse": (4, MAX_AVERAGE_HASH_DISTANCE)}
KEY_BITS = 32
# Images are compared only if their keys share this many leading bits.
BUCKET_BITS = 12
# Each is compared with this many neighbours on either side, in each subset.
NEIGHBOURS = 2
MAX_PAIRS_HELD = 2**19

Pairs = NDArray[np.int64]


class Groups(NamedTuple):
    # For each row, the first row of its group.
    of_row: Rows
    # [links, 2], as the groups' first rows.
    links: Pairs


def find_groups(subsets: Rows, names: Sequence[str | None], looks: Looks | None) -> Groups:
    """`names` has the group that the dataset gives each row. Without `looks`, only those count."""
    named = _named_pairs(subsets, names)
    inside = subsets[named[:, 0]] == subsets[named[:, 1]]
    groups = components(np.arange(len(subsets)), named[inside])
    links = named[~inside]
    if looks is not None:
        for pairs in _proposals(subsets, looks, across=False):
            pairs = pairs[groups[pairs[:, 0]] != groups[pairs[:, 1]]]
            groups = components(groups, pairs[are_copies(looks, *pairs.T)])
        for pairs in _proposals(subsets, looks, across=True):
            pairs = pairs[~np.isin(_codes(groups[pairs]), _codes(groups[links]))]
            links = np.concatenate([links, pairs[are_copies(looks, *pairs.T)]])
    return Groups(groups, np.unique(np.sort(groups[links], axis=1), axis=0))


def components(groups: Rows, pairs: Pairs) -> Rows:
    """Each row's group, once the groups of each pair are merged."""
    if not len(pairs):
        return groups
    graph = coo_array((np.ones(len(pairs)), tuple(groups[pairs].T)), shape=(len(groups),) * 2)
    merged = connected_components(graph, directed=False)[1][groups]
    _, first_rows, inverse = np.unique(merged, return_index=True, return_inverse=True)
    return first_rows[inverse]


def _codes(pairs: Pairs) -> Rows:
    return pairs.min(1) << 32 | pairs.max(1)


def _named_pairs(subsets: Rows, names: Sequence[str | None]) -> Pairs:
    first_rows: dict[str, dict[int, int]] = {}
    pairs = []
    for row, (subset, name) in enumerate(zip(subsets.tolist(), names, strict=True)):
        if name is not None:
            known = first_rows.setdefault(name, {})
            pairs += [
                (other, row) for other in ([known[subset]] if subset in known else known.values())
            ]
            known.setdefault(subset, row)
    return np.array(pairs, np.int64).reshape(-1, 2)


def _proposals(subsets: Rows, looks: Looks, across: bool) -> Iterator[Pairs]:
    """Pairs of rows whose hashes sort near each other, within subsets or across them."""
    rows = np.flatnonzero(~looks["blank"])
    if not len(rows) or (across and np.ptp(subsets) == 0):
        return
    rng = np.random.default_rng(0)
    for name, (count, max_distance) in SORTINGS.items():
        hashes = looks[name][rows]
        bits, words = np.unpackbits(hashes.view(np.uint8), axis=1), hashes.T.copy()
        for _ in range(count):
            sampled = bits.take(rng.choice(bits.shape[1], KEY_BITS, replace=False), axis=1)
            keys = np.packbits(sampled, axis=1).view(">u4")[:, 0].astype(np.int64)
            close = [np.empty((0, 2), np.int64)]
            for one, other in _neighbours(keys, subsets[rows], across):
                distance = sum(np.bitwise_count(word[one] ^ word[other]) for word in words)
                near = np.flatnonzero(distance <= max_distance)
                close.append(np.stack([one[near], other[near]], 1))
                if sum(map(len, close)) > MAX_PAIRS_HELD:
                    yield rows[np.concatenate(close)]
                    del close[1:]
            yield rows[np.concatenate(close)]


def _neighbours(keys: Rows, subsets: Rows, across: bool) -> Iterator[tuple[Rows, Rows]]:
    buckets = keys >> (KEY_BITS - BUCKET_BITS)
    # A run is one subset's images in one bucket.
    runs, run_of = np.unique(buckets << 32 | subsets, return_inverse=True)
    order = np.argsort(run_of << KEY_BITS | keys, kind="stable")
    keys, run_of = keys[order], run_of[order]
    ordered = run_of << KEY_BITS | keys

    own = np.arange(len(keys))
    if not across:
        for offset in range(1, NEIGHBOURS + 1):
            inside = np.flatnonzero(run_of[:-offset] == run_of[offset:])
            yield order[inside], order[inside + offset]
        return
    starts = np.searchsorted(run_of, np.arange(len(runs) + 1))
    last_of_bucket = np.searchsorted(runs >> 32, runs >> 32, side="right") - 1
    target = run_of + 1
    while (left := target <= last_of_bucket[run_of[own]]).any():
        own, target = own[left], target[left]
        first, end = starts[target], starts[target + 1]
        # A short run is compared whole.
        long = np.flatnonzero(end - first > 2 * NEIGHBOURS)
        found = np.searchsorted(ordered, target[long] << KEY_BITS | keys[own[long]])
        first[long] = np.maximum(first[long], found - NEIGHBOURS)
        for offset in range(2 * NEIGHBOURS):
            inside = np.flatnonzero(first + offset < end)
            yield order[own[inside]], order[first[inside] + offset]
        target = target + 1

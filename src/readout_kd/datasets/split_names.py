"""The names that people give to training, validation and test splits."""

import re
from collections import Counter
from collections.abc import Collection
from functools import cache
from typing import NamedTuple

from readout_kd.batches.splits import Split

WORDS: dict[str, Split] = {
    **dict.fromkeys(("train", "training", "trainset", "trn"), "train"),
    **dict.fromkeys(("val", "valid", "validate", "validation", "valset", "validset"), "validation"),
    **dict.fromkeys(("crossval", "dev"), "validation"),
    **dict.fromkeys(("test", "testing", "testset", "holdout", "eval", "evaluation"), "test"),
}
# These add nothing to a name such as `seg_train` or `test_images`.
FILLERS = {"seg", "set", "split", "data", "dataset", "image", "images", "img", "imgs", "of", "id"}


class SplitName(NamedTuple):
    split: Split
    # The rest of the name, such as `siteA` in `siteA_train`.
    rest: str


@cache
def split_name(name: str) -> SplitName | None:
    spaced = re.sub(rf"(?i)({'|'.join(WORDS)})(?=\d)", r"\1 ", name)
    words = re.split(r"[\W_]+|(?<=[a-z])(?=[A-Z])", spaced)
    found = [word for word in words if word.lower() in WORDS]
    if len(found) != 1:
        return None
    rest = [word for word in words if word and word not in found and word.lower() not in FILLERS]
    return SplitName(WORDS[found[0].lower()], "" if "".join(rest).isdigit() else "_".join(rest))


def plain_split(name: str) -> Split | None:
    """Of a name that says nothing else: `Training` or `train2017`, but not `bullet_train`."""
    found = split_name(name)
    return found.split if found and not found.rest else None


def splits_of(names: Collection[str]) -> dict[str, SplitName] | None:
    """Of names that stand side by side, if they are all splits and not all the same one."""
    found = {name: split for name in names if (split := split_name(name))}
    evaluation = [name for name in found if "eval" in name.lower()]
    if any(split == "test" for name, (split, _) in found.items() if name not in evaluation):
        found |= {name: found[name]._replace(split="validation") for name in evaluation}
    if len(found) < len(names) or len({split for split, _ in found.values()}) < 2:
        return None
    # `north_train` and `south_train` name domains too. `train` and `test_new` don't.
    trained_on = {rest.lower() for split, rest in found.values() if split == "train"}
    if len(trained_on) > 1 and all(rest for _, rest in found.values()):
        return found
    return {name: split._replace(rest="") for name, split in found.items()}


def plain_splits(names: Collection[str]) -> dict[str, Split]:
    """Those of the names that are surely splits: `Training`, or `cars_train` beside `cars_test`."""
    found = {name: split for name in names if (split := split_name(name))}
    kinds = Counter(rest for _, rest in set(found.values()))
    return {name: split for name, (split, rest) in found.items() if not rest or kinds[rest] > 1}

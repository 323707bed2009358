"""What a dataset's rows must satisfy before anything trains on them."""

from collections import Counter

from readout_kd.batches.splits import MIN_IMAGES_PER_DOMAIN
from readout_kd.datasets.builtin import BuiltIn
from readout_kd.datasets.listing import UNSEEN_CLASS, Listing, some_of
from readout_kd.errors import UserError


def check_against(benchmark: BuiltIn, listing: Listing) -> None:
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


def leave_out_unseen_classes(listing: Listing) -> None:
    """A class that only the test split has would add an output to the model."""
    known = {sample.label for sample in listing.samples if sample.split != "test"}
    if known and (unseen := [s.name for s in listing.samples if s.label not in known]):
        listing.left_out[UNSEEN_CLASS] += unseen
        listing.samples = [sample for sample in listing.samples if sample.label in known]


def check_trainable(listing: Listing) -> None:
    trainable = Counter(s.domain for s in listing.samples if s.split in (None, "train"))
    if not listing.samples:
        raise UserError("It has no images with labels.")
    if not trainable:
        raise UserError(
            "All its images are in validation or test splits, so none can be trained on."
        )
    if len(listing.classes) < 2:
        raise UserError(f"It has one class, '{listing.classes[0]}'. At least two are needed.")
    present = {domain: {c for c, n in row.items() if n} for domain, row in listing.counts.items()}
    domains_with = Counter(label for classes in present.values() for label in classes)
    advice = f"It was read from {listing.read_as}. `levels`, `columns` and `exclude` change that."
    for domain, classes in present.items():
        if len(present) > 1 and all(domains_with[label] == 1 for label in classes):
            raise UserError(
                f"'{domain}' has no class in common with another domain: it has "
                f"{some_of(sorted(classes))}. {advice}"
            )
        if 0 < trainable[domain] < MIN_IMAGES_PER_DOMAIN:
            raise UserError(
                f"'{domain}' has {trainable[domain]} images to train on. A domain needs at least "
                f"{MIN_IMAGES_PER_DOMAIN}. {advice}"
            )

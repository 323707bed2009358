"""A trained model's scores on labelled images, in any layout that training reads."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypedDict

import numpy as np
from tqdm import tqdm

from readout_kd.analysis.metrics import Answers, Score, against_commonest
from readout_kd.batches.splits import SPLITS
from readout_kd.datasets.listing import Sample, some_of
from readout_kd.datasets.source import Source
from readout_kd.deploy.predict import Runner, Unreadable, predict_images
from readout_kd.deploy.seen import pixel_digest, read_training_images
from readout_kd.errors import UserError
from readout_kd.util.names import name_key

ALL = "all"
SPLIT_CHOICES = (*SPLITS, ALL)
MAX_ROWS = 12


class Scores(TypedDict):
    """In percent. Each image counts equally, and an interval is a 95% one."""

    images: int
    accuracy: float
    accuracy_interval: list[float]
    balanced_accuracy: float
    balanced_accuracy_interval: list[float]
    commonest_class: str
    commonest_class_accuracy: float
    # By class.
    recall: dict[str, float]
    counts: dict[str, int]


class Evaluation(Scores):
    split: str
    domains: dict[str, Scores]
    # How many of the images the model trained on, or None if it doesn't record that.
    trained_on: int | None
    had_unlabelled_images: bool
    unreadable: list[str]
    warnings: list[str]


def evaluate(
    runner: Runner,
    folder: Path,
    data: Path,
    reading: Mapping[str, Any] | None = None,
    split: str | None = None,
) -> Evaluation:
    """`folder` is the model's. By default the test split is scored if there is one, or else all."""
    if not data.exists():
        raise UserError(f"There is no folder or file {data.absolute()}.")
    source = Source("evaluated", data, reading)
    listing = source.list_rows()
    split, samples = _of_split(listing.samples, split, data)
    known = runner.about["classes"]
    classes, index_of = _match_classes(sorted({sample.label for sample in samples}), known, data)
    domains = {name: index for index, name in enumerate(sorted({s.domain for s in samples}))}
    by_name = {sample.name: sample for sample in samples}
    training, rows, trained_on, unreadable = read_training_images(folder), [], 0, []
    found = predict_images(runner, source.container.read(by_name))
    for item in tqdm(found, total=len(by_name), unit="image", delay=2, disable=None, leave=False):
        if isinstance(item, Unreadable):
            unreadable.append(item)
            continue
        sample = by_name[item.name]
        rows.append((index_of[sample.label], item.probabilities.argmax(), domains[sample.domain]))
        trained_on += training is not None and pixel_digest(item.pixels) in training
    if not rows:
        raise UserError(f"None of the images in {data} can be read. {unreadable[0]}")
    label, prediction, domain = np.array(rows).T
    order = np.arange(len(rows))
    pooled = Answers(label, prediction, np.zeros_like(domain), order, np.empty((len(rows), 0)))
    by_domain = {
        name: pooled.where(domain == index) for name, index in domains.items() if index in domain
    }

    warnings = []
    if trained_on:
        warnings.append(
            f"The model trained on {trained_on:,} of these {len(rows):,} images, so the scores are "
            "too high. Evaluate on other images, or see the model card for what to expect."
        )
    if adapted := bool(runner.about.get("had_unlabelled_images")):
        warnings.append(
            "The model learnt from unlabelled images. If these are from the same place, the "
            "scores had help from that, and are not scores on a new domain."
        )
    subjects = {"This model is": pooled}
    if len(by_domain) > 1:
        subjects |= {f"On {name} it is": own for name, own in by_domain.items()}
    for subject, own in subjects.items():
        if len(own.recall) > 1 and (words := against_commonest(own, classes)):
            warnings.append(f"{subject} {words}.")
    if unknown := classes[len(known) :]:
        warnings.append(f"The model has no class {some_of(unknown)}. Those images count as wrong.")
    for why, names in listing.left_out.items():
        if names:
            warnings.append(
                f"Images left out, {why} ({len(names):,}): {some_of(sorted(names), 3)}."
            )
    return {
        **_scores(pooled, classes),
        "split": split,
        "domains": {name: _scores(own, classes) for name, own in by_domain.items()},
        "trained_on": None if training is None else trained_on,
        "had_unlabelled_images": adapted,
        "unreadable": [item.name for item in unreadable],
        "warnings": [*warnings, *map(str, unreadable)],
    }


def describe(found: Evaluation) -> list[str]:
    """For a terminal."""

    def score(own: Any, name: str) -> Score:
        return Score(own[name], *own[f"{name}_interval"])

    of_split = "" if found["split"] == ALL else f" of the {found['split']} split"
    lines = [
        f"Accuracy on {found['images']:,} images{of_split}: {score(found, 'accuracy')}.",
        f"Balanced accuracy: {score(found, 'balanced_accuracy')}.",
        f"Always answering '{found['commonest_class']}', the commonest class, scores "
        f"{found['commonest_class_accuracy']:.1f}%.",
    ]
    tables = {"Recall by class": [(v, c, found["counts"][c]) for c, v in found["recall"].items()]}
    if len(domains := found["domains"]) > 1:
        tables["Accuracy by domain"] = [(s["accuracy"], d, s["images"]) for d, s in domains.items()]
    for title, rows in tables.items():
        lines.append(f"{title}, from the worst:")
        lines += [f"  {v:5.1f}%  {name} ({n:,})" for v, name, n in sorted(rows)[:MAX_ROWS]]
        if len(rows) > MAX_ROWS:
            lines.append(f"  --json gives all {len(rows):,}.")
    return [*lines, *(f"Warning: {warning}" for warning in found["warnings"])]


def _of_split(samples: list[Sample], split: str | None, data: Path) -> tuple[str, list[Sample]]:
    present = {sample.split for sample in samples}
    split = split or ("test" if "test" in present else ALL)
    if not (chosen := [sample for sample in samples if split in (ALL, sample.split)]):
        where = "" if split == ALL else f" in a {split} split"
        raise UserError(f"{data} has no labelled images{where}.")
    return split, chosen


def _match_classes(
    labels: list[str], known: list[str], data: Path
) -> tuple[list[str], dict[str, int]]:
    """The model's classes and then any others, and each label's place among them."""
    spellings = Counter(map(name_key, known))
    loosely = {name_key(name): name for name in known if spellings[name_key(name)] == 1}
    names = {own: own if own in known else loosely.get(name_key(own), own) for own in labels}
    if not set(names.values()) & set(known):
        raise UserError(
            f"The classes in {data} are {some_of(labels)}, but the model's are {some_of(known)}. "
            "They must have the same names."
        )
    classes = list(dict.fromkeys([*known, *names.values()]))
    return classes, {label: classes.index(name) for label, name in names.items()}


def _scores(answers: Answers, classes: list[str]) -> Scores:
    label, always = answers.commonest
    return {
        "images": answers.images,
        "accuracy": answers.accuracy.value,
        "accuracy_interval": list(answers.accuracy[1:]),
        "balanced_accuracy": answers.balanced_accuracy.value,
        "balanced_accuracy_interval": list(answers.balanced_accuracy[1:]),
        "commonest_class": classes[label],
        "commonest_class_accuracy": always.accuracy.value,
        "recall": {classes[c]: recall for c, (recall, _) in answers.recall.items()},
        "counts": {classes[c]: images for c, (_, images) in answers.recall.items()},
    }

"""The accuracy of `fit`'s exports on domains that they never saw, beside the frozen baseline."""

import json
import time
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
from sklearn.metrics import roc_auc_score

import readout_kd
from benchmarks import fitted
from benchmarks.baseline.frozen import frozen_answers
from benchmarks.fitted import TEST_IMAGES, domains_of, linked, others, shuffled, timed_fit
from benchmarks.harness import heading, row
from readout_kd.analysis.assessment import assessments, new_domain_interval
from readout_kd.analysis.calibration import calibration_error
from readout_kd.analysis.metrics import Answers
from readout_kd.recipe.settings import Recipe

UNLABELLED, UNLABELLED_VIEWS = 300, 640
# The most images that the baseline learns from. With more it would take longer than `fit`.
BASELINE_IMAGES = 2400


def folds(data: Path, scratch: Path, seeds: range, minutes: float | None) -> None:
    """`fit` on all the data. Then its fine-tuned model of each fold is exported and tested."""
    heading(
        "fit on all domains: accuracy and balanced accuracy of each fold's export",
        *("Seed", "fit's seconds", "Held out", "The fold's seconds", "Export", "Ours", "Baseline"),
    )
    for seed in seeds:
        out = scratch / f"folds-{data.name}{seed}"
        seconds = timed_fit(data, out, seed, minutes)
        records = sorted(out.glob("results/fit/students/*/[!_]*/*/fine-tuned/run.json"))
        exports = [Path("results/fit/export", *record.parts[-5:-1]) for record in records]
        fitted.run_config(out, None, *(export / "config.json" for export in exports))
        for record, export in zip(records, exports, strict=True):
            domain, spent = record.parents[2].name, json.loads(record.read_bytes())["seconds"]
            test = shuffled(data / domain)[:TEST_IMAGES]
            row(
                *(seed, f"{seconds:.0f}", domain, f"{spent:.0f}", fitted.precision(out / export)),
                fitted.model_scores(out / export, test),
                _baseline(data, domain, 0, BASELINE_IMAGES, test),
            )


def new_domain(
    data: Path, scratch: Path, seeds: range, held_out: list[str], images: int, minutes: float | None
) -> None:
    heading(
        f"fit on up to {images:,} images of each other domain: accuracy and balanced accuracy",
        *("Seed", "Held out", "Seconds", "Shipped", "Ours", "Baseline"),
        *("Calibration error: without, with", "The card's interval", "For one new domain"),
    )
    for seed, domain in product(seeds, held_out):
        out, seconds = fit_without(data, domain, scratch, seed, images, minutes)
        test = shuffled(data / domain)[:TEST_IMAGES]
        answers, temperature = _answers(out, test), fitted.about(out / "model")["temperature"]
        with fitted.results_in(out) as results:
            (card,) = assessments(results)
        row(
            *(seed, domain, f"{seconds:.0f}", f"{card.title}, {fitted.precision(out / 'model')}"),
            f"{answers.accuracy.value:.1f}, {answers.balanced_accuracy.value:.1f}",
            _baseline(data, domain, seed, images, test),
            ", ".join(f"{calibration_error(answers, own):.1f}" for own in (1 / temperature, 1)),
            card.answers.accuracy,
            "{:.0f} to {:.0f}".format(*new_domain_interval(card.answers) or (0, 100)),
        )


def fit_without(
    data: Path, domain: str, scratch: Path, seed: int, images: int, minutes: float | None
) -> tuple[Path, float]:
    """The folder that `fit` wrote, and its seconds."""
    out = scratch / f"new-{domain}{seed}"
    pictures = linked(others(data, domain, seed, images), out / "pictures")
    return out / "fit", timed_fit(pictures, out / "fit", seed, minutes)


def unlabelled(data: Path, scratch: Path, seeds: range, held_out: list[str]) -> None:
    """Of `fit`'s config, only the student that has those images. The runs share their features."""
    heading(
        f"The recipe on the other domains, with {UNLABELLED} unlabelled images of the new one",
        *("Seed", "Held out", "Seconds", "Export", "Accuracy, balanced accuracy"),
    )
    whole, out = fitted.described(data), scratch / "unlabelled"
    for seed, domain in product(seeds, held_out):
        files, name = shuffled(data / domain, seed), f"{domain}{seed}"
        given = replace(
            whole,
            entry=whole.entry | {"sources": [other for other in whole.sizes if other != domain]},
            unlabelled=str(linked(files[-UNLABELLED:], out / "images" / name)),
            unlabelled_images=UNLABELLED,
        )
        config = Recipe(given, (domain,), UNLABELLED_VIEWS).config(seed, threads=1)
        config["methods"] = [own for own in config["methods"] if own["method"] == "pseudo_label"]
        export, began = Path("results", name, "export/pictures/best"), time.perf_counter()
        fitted.run_config(out, config | {"name": name}, export / "config.json")
        row(
            *(seed, domain, f"{time.perf_counter() - began:.0f}", fitted.precision(out / export)),
            fitted.model_scores(out / export, files[:-UNLABELLED][:TEST_IMAGES]),
        )


def unknown_class(data: Path, scratch: Path, held_out: list[str]) -> None:
    """The last class is left out of training. A threshold should leave its images unanswered."""
    heading(
        "A class that the model doesn't know, on a new domain, with --minutes 2",
        *("Held out", "Seconds", "Class", "AUC", "Threshold"),
        *("Its images rejected (%)", "Others rejected (%)", "Others right, if answered (%)"),
    )
    for domain in held_out:
        unknown, out = domains_of(data / domain)[-1], scratch / f"unknown-{domain}"
        train = [file for file in others(data, domain, 0) if file.parent.name != unknown]
        seconds = timed_fit(linked(train, out / "pictures"), out / "fit", minutes=2)
        test = shuffled(data / domain)[:TEST_IMAGES]
        found, labels = readout_kd.load(out / "fit").predict(test), [f.parent.name for f in test]
        known, right = np.array(labels) != unknown, found["class"] == labels
        area = f"{roc_auc_score(known, found['probability']):.2f}"
        for threshold in (0.5, 0.7, 0.9):
            kept = found["probability"] >= threshold
            shares = (~kept[~known], ~kept[known], right[kept & known])
            percents = (f"{100 * own.mean():.0f}" for own in shares)
            row(domain, f"{seconds:.0f}", unknown, area, threshold, *percents)


def _baseline(data: Path, held_out: str, seed: int, images: int, test: list[Path]) -> str:
    each = min(images, BASELINE_IMAGES // (len(domains_of(data)) - 1))
    return fitted.scores(test, frozen_answers(others(data, held_out, seed, each), test))


def _answers(path: Path, test: list[Path]) -> Answers:
    """Their logits are those of the calibrated probabilities, from the likeliest class down."""
    model = readout_kd.load(path)
    found = model.predict(test, top=len(model.classes))
    label = np.array([model.classes.index(file.parent.name) for file in test])
    prediction = found["class"].map(model.classes.index).to_numpy()
    logits = np.log(found.filter(like="probability").to_numpy() + 1e-30)
    return Answers(label, prediction, label * 0, np.arange(len(test)), logits)

"""The accuracy of `fit`'s exports on domains that they never saw, beside the frozen baseline."""

import json
import subprocess
from contextlib import chdir
from pathlib import Path

import numpy as np
from sklearn.metrics import accuracy_score, balanced_accuracy_score, roc_auc_score

import readout_kd
from benchmarks.baseline.frozen import frozen_answers
from benchmarks.fitted import COMMAND, TEST_IMAGES, about, domains_of, linked, shuffled, timed_fit
from benchmarks.harness import heading, row
from readout_kd.analysis.assessment import assessments, new_domain_interval
from readout_kd.analysis.calibration import calibration_error
from readout_kd.analysis.metrics import Answers
from readout_kd.analysis.results import Results
from readout_kd.config.experiment import read_experiment
from readout_kd.config.files import read_settings

FEW, UNLABELLED, BASELINE_IMAGES = 100, 300, 3000


def folds(data: Path, scratch: Path, seeds: range, minutes: float | None) -> None:
    """`fit` on all the data. Then its fine-tuned model of each fold is exported and tested."""
    heading(
        "fit on all domains: accuracy and balanced accuracy of each fold's export",
        *("Seed", "fit's seconds", "Held out", "The fold's seconds", "Export", "Ours", "Baseline"),
    )
    for seed in seeds:
        out = scratch / f"folds{seed}"
        seconds = timed_fit(data, out, "--seed", seed, *["--minutes", minutes] * bool(minutes))
        for record in sorted(out.glob("results/fit/students/*/[!_]*/*/fine-tuned/run.json")):
            domain = record.parents[2].name
            export = Path("results/fit/export", *record.parts[-5:-1])
            command = [*COMMAND, "run", export / "config.json", "--cores", "1"]
            command += ["--configfile", "config.yaml"]
            subprocess.run(command, cwd=out, check=True, capture_output=True)
            test = shuffled(data / domain)[:TEST_IMAGES]
            train = [f for d in domains_of(data) if d != domain for f in shuffled(data / d, seed)]
            baseline = _baseline(train, test)
            spent = json.loads(record.read_bytes())["seconds"]
            kind = "int8" if about(out / export).get("int8") else "float"
            row(seed, f"{seconds:.0f}", domain, spent, kind, _ours(out / export, test), baseline)


def new_domain(
    data: Path, scratch: Path, seeds: range, held_out: list[str], images: int, minutes: float | None
) -> None:
    heading(
        f"fit on up to {images:,} images of each other domain: accuracy and balanced accuracy",
        *("Seed", "Held out", "Seconds", "Shipped", "Ours", "Baseline"),
        *("Calibration error: without, with", "The card's interval", "For one new domain"),
    )
    for seed in seeds:
        for domain in held_out:
            train, out = _others(data, domain, seed, images), scratch / f"new-{domain}{seed}"
            options = ["--seed", seed, *["--minutes", minutes] * bool(minutes)]
            seconds = timed_fit(linked(train, out / "pictures"), out / "fit", *options)
            test = shuffled(data / domain)[:TEST_IMAGES]
            answers, temperature = (
                _answers(out / "fit", test),
                about(out / "fit/model")["temperature"],
            )
            with chdir(out / "fit"):
                (card,) = assessments(
                    Results(read_experiment(read_settings([Path("config.yaml")])))
                )
            row(
                *(seed, domain, f"{seconds:.0f}", card.title),
                f"{answers.accuracy.value:.1f}, {answers.balanced_accuracy.value:.1f}",
                _baseline(train, test),
                ", ".join(f"{calibration_error(answers, own):.1f}" for own in (1 / temperature, 1)),
                card.answers.accuracy,
                "{:.0f} to {:.0f}".format(*new_domain_interval(card.answers) or (0, 100)),
            )


def unlabelled(data: Path, scratch: Path, seeds: range, held_out: list[str]) -> None:
    heading(
        f"fit on {FEW} images of each other domain, and {UNLABELLED} unlabelled of the new one",
        *("Seed", "Held out", "Seconds", "Used them", "Accuracy, balanced accuracy"),
    )
    for seed in seeds:
        for domain in held_out:
            out, files = scratch / f"unlabelled-{domain}{seed}", shuffled(data / domain)
            given = linked(files[-UNLABELLED:], out / "new")
            train = linked(_others(data, domain, seed), out / "pictures")
            seconds = timed_fit(train, out / "fit", "--seed", seed, "--unlabelled", given)
            used = "had_unlabelled_images" in about(out / "fit/model")
            test = files[:-UNLABELLED][:TEST_IMAGES]
            row(seed, domain, f"{seconds:.0f}", used, _ours(out / "fit", test))


def unknown_class(data: Path, scratch: Path, held_out: list[str]) -> None:
    """The last class is left out of training. A threshold should leave its images unanswered."""
    heading(
        "A class that the model doesn't know, on a new domain, with --minutes 2",
        *("Held out", "Seconds", "Class", "AUC", "Threshold"),
        *("Its images rejected (%)", "Others rejected (%)", "Others right, if answered (%)"),
    )
    for domain in held_out:
        unknown, out = domains_of(data / domain)[-1], scratch / f"unknown-{domain}"
        train = [file for file in _others(data, domain, 0) if file.parent.name != unknown]
        seconds = timed_fit(linked(train, out / "pictures"), out / "fit", "--minutes", 2)
        test = shuffled(data / domain)[:TEST_IMAGES]
        found, labels = readout_kd.load(out / "fit").predict(test), [f.parent.name for f in test]
        known, right = np.array(labels) != unknown, found["class"] == labels
        area = f"{roc_auc_score(known, found['probability']):.2f}"
        for threshold in (0.5, 0.7, 0.9):
            kept = found["probability"] >= threshold
            shares = (~kept[~known], ~kept[known], right[kept & known])
            percents = (f"{100 * own.mean():.0f}" for own in shares)
            row(domain, f"{seconds:.0f}", unknown, area, threshold, *percents)


def _others(data: Path, held_out: str, seed: int, images: int = FEW) -> list[Path]:
    sources = (domain for domain in domains_of(data) if domain != held_out)
    return [file for domain in sources for file in shuffled(data / domain, seed)[:images]]


def _baseline(train: list[Path], test: list[Path]) -> str:
    """Left out where it would take longer than `fit`."""
    return _scores(test, frozen_answers(train, test)) if len(train) < BASELINE_IMAGES else ""


def _ours(model: Path, test: list[Path]) -> str:
    return _scores(test, list(readout_kd.load(model).predict(test)["class"]))


def _scores(test: list[Path], answers: list[str]) -> str:
    labels = [file.parent.name for file in test]
    found = (score(labels, answers) for score in (accuracy_score, balanced_accuracy_score))
    return ", ".join(f"{100 * own:.1f}" for own in found)


def _answers(path: Path, test: list[Path]) -> Answers:
    """Their logits are those of the calibrated probabilities, from the likeliest class down."""
    model = readout_kd.load(path)
    found = model.predict(test, top=len(model.classes))
    label = np.array([model.classes.index(file.parent.name) for file in test])
    prediction = found["class"].map(model.classes.index).to_numpy()
    logits = np.log(found.filter(like="probability").to_numpy() + 1e-30)
    return Answers(label, prediction, label * 0, np.arange(len(test)), logits)

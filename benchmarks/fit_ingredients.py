"""What each ingredient of `fit`'s recipe adds, and what another student or a teacher scores."""

import math
from pathlib import Path
from statistics import fmean, stdev

import yaml

from benchmarks import fitted
from benchmarks.fit_accuracy import fit_without
from benchmarks.harness import heading, row
from readout_kd.analysis.choice import students
from readout_kd.analysis.metrics import Answers
from readout_kd.recipe.folder import CONFIG_FILE
from readout_kd.recipe.settings import Recipe

# Few, so that many runs can be afforded.
VIEWS, SCORED = 800, 500
WITHOUT = {
    # A fresh head needs a higher rate than a fitted one.
    "fresh_head": {"probe_images": None, "head_lr": 3e-3},
    "every_layer": {"freeze_early": 0},
    "unbalanced": {"balance_classes": False},
    "no_average": {"average": 0},
}
RESNET = {"model": "resnet18.tv_in1k", "train": {"lr": 1e-4, "freeze_early": 0}}


def ingredients(
    data: Path, scratch: Path, seeds: range, held_out: list[str], without: list[str]
) -> None:
    config = Recipe(fitted.described(data), tuple(held_out), VIEWS).config(seed=0, threads=1)
    config["methods"] += [{"method": "erm", "label": name} | WITHOUT[name] for name in without]
    config["train"]["max_scored"] = SCORED
    out = scratch / f"ingredients-{data.name}"
    fitted.run_config(out, config | {"seeds": [*seeds], "final": False})
    with fitted.results_in(out) as results:
        (dataset,), scores = results.datasets.names, {}
        for series in students(results):
            saved = [results.predictions(run) or {} for run in results.whole_seeds(series, dataset)]
            answers = (Answers.from_predictions([own], "test") for own in saved)
            scores[series.label] = [own.balanced_accuracy.value for own in answers]
        domains = results.held_out(dataset)
    heading(
        f"The recipe at {VIEWS} views, and with one ingredient changed: balanced accuracy",
        *("Entry", *domains, "Mean", "Change and its standard error, paired by fold and seed"),
    )
    for label, own in scores.items():
        changes = [score - other for score, other in zip(own, scores["fine-tuned"], strict=True)]
        means = [*(fmean(own[place :: len(domains)]) for place in range(len(domains))), fmean(own)]
        error = stdev(changes) / math.sqrt(len(changes)) if len(changes) > 1 else math.nan
        row(label, *(f"{mean:.1f}" for mean in means), f"{fmean(changes):+.1f} ± {error:.1f}")


def networks(
    data: Path, scratch: Path, held_out: list[str], images: int, minutes: float | None
) -> None:
    """Each final model of a `fit`, in float, and a ResNet-18 with the same recipe and steps.

    There is a teacher only if the images are few and the minutes many.
    """
    heading("Each network on a new domain", "Held out", "Network", "Accuracy, balanced accuracy")
    for domain in held_out:
        out, _ = fit_without(data, domain, scratch, 0, images, minutes)
        config = yaml.safe_load((out / CONFIG_FILE).read_bytes())
        config.pop("teachers", None)
        config |= {"student": RESNET, "image_size": 224}
        config["methods"] = [{"method": "erm", "label": "resnet18"}]
        final = Path("results/fit/students/pictures/_all/seed0/resnet18/run.json")
        fitted.run_config(out.with_name("resnet"), config, final)
        test = fitted.shuffled(data / domain)[:SCORED]
        for record in sorted(out.parent.glob("*/results/fit/*/*/_all/seed0/**/run.json")):
            name = record.parent.as_posix().partition("/_all/seed0/")[2]
            row(domain, name, fitted.model_scores(record.parent, test))

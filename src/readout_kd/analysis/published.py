"""The paper's figures (Tables 4 to 13), and how an experiment departs from its protocol."""

import csv
from dataclasses import asdict
from functools import cache
from pathlib import Path
from typing import Any

from readout_kd.analysis.results import Results
from readout_kd.config.models import Student
from readout_kd.spec.catalog import BEST_DG
from readout_kd.spec.entries import entry_of
from readout_kd.spec.frozen import FROZEN
from readout_kd.spec.settings import PRETRAINED, RANDOM, VALIDATION_SHARE, RunSpec, Training
from readout_kd.util.names import name_key

# In the order of the paper's tables.
DATASETS = ("office_home", "pacs", "vlcs", "terra_incognita")
TEACHERS = {"resnet152": "ResNet-152", "vit_large_patch16": "ViT-L/16"}
IMAGE_SIZE = 224
AVERAGE = "average"


def paper_teacher(model: str) -> str | None:
    return next((name for name in TEACHERS if model.startswith(name)), None)


def nearest_teacher(results: Results, label: str | None) -> str:
    """The paper's teacher to compare with. Any that it doesn't have is set beside ResNet-152."""
    models = {teacher.label: teacher.model for teacher in results.experiment.teachers}
    return paper_teacher(models.get(label or "", "")) or "resnet152"


def published(role: str, method: str, teacher: str, dataset: str, domain: str) -> float | None:
    # The paper heads VLCS's columns with letters only.
    column = domain[0] if dataset == "vlcs" and domain != AVERAGE else domain
    taught_by = teacher if role == "teacher" or entry_of(method).distils else ""
    return _figures().get((role, method, taught_by, dataset, name_key(column)))


@cache
def _figures() -> dict[tuple[str, ...], float]:
    figures: dict[tuple[str, ...], float] = {}
    with Path(__file__).with_name("published.csv").open(newline="") as file:
        for row in csv.DictReader(file):
            role, method = row["role"], row["method"]
            teacher = row["model"] if role == "teacher" else row["teacher"]
            if role == "student" and not teacher and method != "erm":
                method = BEST_DG
            key = role, method, teacher, row["dataset"], name_key(row["held_out"])
            figures[key] = float(row["test_acc"])
    return figures


def departures(results: Results, dataset: str, teacher: str | None) -> list[str]:
    """Each way in which these runs differ from the paper's, as a phrase."""
    experiment = results.experiment
    found = []
    if experiment.image_size != IMAGE_SIZE:
        found.append(f"image_size {experiment.image_size} (paper: {IMAGE_SIZE})")
    if experiment.trials > 1:
        found.append(f"the best of {experiment.trials} random trials (paper: default settings)")
    if sources := results.sources(dataset):
        found.append(f"trained only on {', '.join(sources)} (paper: on all other domains)")
    if results.is_partial(dataset):
        found.append("only some domains held out")
    runs = [
        spec
        for spec in results.plan.runs
        if spec.fold.dataset == dataset and spec.teacher in (None, teacher) and not spec.trial
    ]
    shared = _changes(asdict(experiment.training(dataset)), asdict(Training()))
    found += shared
    for spec in {(spec.role, spec.label): spec for spec in runs}.values():
        found += _model_departures(spec)
        compared = results.student(spec.method, None)
        if spec.role == "teacher" or (compared and compared.label == spec.label):
            own = _changes(asdict(spec.train), asdict(Training()))
            own += _changes(asdict(spec.options), asdict(entry_of(spec.method).options()))
            found += [f"{spec.role} {spec.label}: {c}" for c in own if c not in shared]
    for entry in experiment.teachers:
        if entry.label == teacher:
            candidates = experiment.candidates(entry, dataset)
            found.append(
                f"teacher pinned to {candidates[0].label}"
                if len(candidates) == 1
                else f"teacher chosen from {len(candidates)} algorithms per fold by source "
                "validation (paper: from 8 per dataset by held-out accuracy)"
            )
    return list(dict.fromkeys(found))


def _model_departures(spec: RunSpec) -> list[str]:
    found = []
    if spec.role == "student" and spec.model != Student().model:
        found.append(f"student {spec.model} (paper: ResNet-18)")
    if spec.role == "teacher" and not paper_teacher(spec.model):
        found.append(f"teacher {spec.model} (paper: ResNet-152)")
    if spec.method in FROZEN:
        found.append(f"{spec.role} {spec.label} isn't fine-tuned")
    if (share := spec.fold.validation_share) != VALIDATION_SHARE:
        found.append(f"validation_share {share} (paper: {VALIDATION_SHARE})")
    if spec.input_size != spec.image_size:
        found.append(f"{spec.role} saw images of {spec.input_size} px")
    if spec.weights != PRETRAINED:
        start = "random weights" if spec.weights == RANDOM else Path(spec.weights).name
        found.append(f"{spec.role} started from {start}")
    return found


def _changes(ours: dict[str, Any], paper: dict[str, Any]) -> list[str]:
    changes = []
    for key, value in ours.items():
        if isinstance(value, dict):
            changes += _changes(value, paper[key])
        elif value != paper[key] and key != "precision":
            changes.append(f"{key} {value} (paper: {paper[key]})")
    return changes

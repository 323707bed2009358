"""Checking and measuring a config's models before any job, without importing torch here."""

import json
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

from readout_kd.config.experiment import Experiment
from readout_kd.config.models import Model
from readout_kd.errors import UserError
from readout_kd.spec.catalog import BEST_DG
from readout_kd.spec.classifiers import timm_config
from readout_kd.spec.clip_models import (
    CLIP_CONFIG,
    CLIP_WEIGHTS,
    LOCAL,
    NEEDS_EXTRA,
    clip_folder,
    is_clip,
)
from readout_kd.spec.entries import entry_of
from readout_kd.spec.frozen import AS_IS
from readout_kd.spec.model_files import weights_file
from readout_kd.spec.model_sizes import CLIP_ALLOWANCE, SHIPPED, ModelSize, ModelSizes
from readout_kd.spec.paths import RESOURCES
from readout_kd.spec.settings import input_size
from readout_kd.util.files import digest, read_versioned, write_json

# Of the answers that are kept in `PASSED`. Raise it when the check grows stricter.
FORMAT = 1
PASSED = RESOURCES / "checked"


class Use(NamedTuple):
    """A model as the entry under `key` uses it."""

    key: str
    model: str
    weights: str
    size: int
    # Given only for a classifier that keeps its head, and empty if its files name them.
    classes: tuple[str, ...] | None = None


def check_models(experiment: Experiment) -> ModelSizes:
    """Asking timm takes seconds, so each answer is kept."""
    uses: dict[Use, set[str]] = defaultdict(set)
    for use, method in _uses(experiment):
        uses[use].add(method)
    sizes: ModelSizes = {}
    requests: dict[Path, dict[str, Any]] = {}
    for entry, methods in uses.items():
        key, size, file = entry.key, entry.size, weights_file(entry.weights)
        if is_clip(entry.model):
            _check_clip(key, entry.model)
            sizes[entry.model, size] = CLIP_ALLOWANCE
            continue
        if not file and (entry.model, size) in SHIPPED:
            sizes[entry.model, size] = SHIPPED[entry.model, size]
            continue
        if file and not file.is_file():
            raise UserError(f"{key}.weights: there is no file {file.absolute()}.")
        request: dict[str, Any] = {
            "name": entry.model,
            "weights": str(file or entry.weights),
            "image_size": size,
            "size_key": "image_size" if size == experiment.image_size else f"{key}.max_size",
            "stages": any(entry_of(m).uses_stages for m in methods),
        }
        state = [version("timm"), file and file.stat().st_ctime_ns]
        if file and entry.classes is not None:
            request["classes"] = entry.classes
            state.append(digest(timm_config(file)))
        asked = digest([FORMAT, request, *state])
        requests[PASSED / f"{asked}.json"] = request | {"key": key}
    _ask_timm({answer: request for answer, request in requests.items() if not answer.exists()})
    for answer, request in requests.items():
        measured = read_versioned(answer, FORMAT, ["size"])["size"]
        sizes[request["name"], request["image_size"]] = ModelSize(*measured)
    return sizes


def _uses(experiment: Experiment) -> Iterator[tuple[Use, str]]:
    """With each method that may run on it. `best_dg` takes whichever one a teacher wins with."""

    def use(key: str, model: Model) -> Use:
        size = input_size(experiment.image_size, getattr(model, "max_size", None))
        return Use(key, model.model, model.weights, size)

    students = {entry.method for entry in experiment.methods}
    for index, teacher in enumerate(experiment.teachers):
        for dataset in experiment.datasets:
            for entry in experiment.candidates(teacher, dataset.name):
                own = entry.model or entry.weights or entry.max_size
                key = f"algorithms[{entry.label}]" if own else f"teachers[{index}]"
                classes = entry.options.get("classes", ()) if entry.method == AS_IS else None
                yield use(key, teacher.for_candidate(entry))._replace(classes=classes), entry.method
                students |= {entry.method} if BEST_DG in students else set()
    yield from ((use("student", experiment.student), method) for method in students)


def _check_clip(key: str, model: str) -> None:
    if not find_spec("open_clip"):
        raise UserError(f"{key}.model: {model} {NEEDS_EXTRA}")
    for name in (CLIP_CONFIG, CLIP_WEIGHTS) if model.startswith(LOCAL) else ():
        if not (file := clip_folder(model) / name).is_file():
            raise UserError(f"{key}.model: there is no file {file.absolute()}.")


def _ask_timm(requests: dict[Path, dict[str, Any]]) -> None:
    if not requests:
        return
    command = [sys.executable, "-m", "readout_kd.networks.check"]
    asked = json.dumps(list(requests.values()))
    done = subprocess.run(command, input=asked, capture_output=True, text=True)
    if done.returncode:
        raise UserError(done.stdout.strip() or done.stderr.strip())
    for answer, size in zip(requests, json.loads(done.stdout.splitlines()[-1]), strict=True):
        write_json(answer, {"format": FORMAT, "request": requests[answer], "size": size})

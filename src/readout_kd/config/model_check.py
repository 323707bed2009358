"""Checking and measuring a config's models before any job, without importing torch here."""

import json
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path
from typing import Any

from readout_kd.config.experiment import Experiment
from readout_kd.config.models import Model, Teacher
from readout_kd.errors import UserError
from readout_kd.spec.catalog import BEST_DG
from readout_kd.spec.entries import entry_of
from readout_kd.spec.model_files import weights_file
from readout_kd.spec.model_sizes import SHIPPED, ModelSize, ModelSizes
from readout_kd.spec.paths import RESOURCES
from readout_kd.spec.settings import input_size
from readout_kd.util.files import digest, read_versioned, write_json

# Of the answers that are kept in `PASSED`. Raise it when the check grows stricter.
FORMAT = 1
PASSED = RESOURCES / "checked"


def check_models(experiment: Experiment) -> ModelSizes:
    """Asking timm takes seconds, so each answer is kept."""
    models: dict[str, Model] = {f"teachers[{i}]": t for i, t in enumerate(experiment.teachers)}
    if experiment.methods:
        models["student"] = experiment.student
    sizes: ModelSizes = {}
    requests: dict[Path, dict[str, Any]] = {}
    for key, entry in models.items():
        size = input_size(experiment.image_size, getattr(entry, "max_size", None))
        file = weights_file(entry.weights)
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
            "stages": any(entry_of(m).uses_stages for m in _methods_of(entry, experiment)),
        }
        asked = digest([FORMAT, request, version("timm"), file and file.stat().st_ctime_ns])
        requests[PASSED / f"{asked}.json"] = request | {"key": key}
    _ask_timm({answer: request for answer, request in requests.items() if not answer.exists()})
    for answer, request in requests.items():
        measured = read_versioned(answer, FORMAT, ["size"])["size"]
        sizes[request["name"], request["image_size"]] = ModelSize(*measured)
    return sizes


def _methods_of(model: Model, experiment: Experiment) -> set[str]:
    """Those that may train `model`. `best_dg` takes whichever one a teacher wins with."""
    if isinstance(model, Teacher):
        names = [dataset.name for dataset in experiment.datasets]
        return {entry.method for name in names for entry in experiment.candidates(model, name)}
    own = {entry.method for entry in experiment.methods}
    teachers = experiment.teachers if BEST_DG in own else []
    return own.union(*(_methods_of(teacher, experiment) for teacher in teachers))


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

"""Checking a config's models before any job, without importing torch here."""

import json
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path
from typing import Any

from readout_kd.config.experiment import Experiment
from readout_kd.config.models import Model
from readout_kd.errors import UserError
from readout_kd.spec.entries import has_forecaster
from readout_kd.spec.paths import RESOURCES
from readout_kd.spec.settings import PRETRAINED, RANDOM
from readout_kd.util.files import digest, write_text

# Asking timm takes seconds, so what the shipped configs use is listed. A test checks the list.
KNOWN_GOOD = {
    *(
        (f"resnet{depth}.tv_in1k", PRETRAINED, size)
        for depth in (18, 34, 50, 152)
        for size in (96, 112, 160, 224)
    ),
    ("vit_small_patch14_dinov2.lvd142m", PRETRAINED, 112),
    ("vit_base_patch14_dinov2.lvd142m", PRETRAINED, 168),
    ("vit_large_patch16_224.augreg_in21k_ft_in1k", PRETRAINED, 224),
    ("test_resnet", RANDOM, 16),
}
PASSED = RESOURCES / "checked"


def weights_file(weights: str) -> Path | None:
    """The user's own file, if the `weights` setting names one."""
    return None if weights in (PRETRAINED, RANDOM) else Path(weights).expanduser()


def check_models(experiment: Experiment) -> None:
    models: dict[str, Model] = {f"teachers[{i}]": t for i, t in enumerate(experiment.teachers)}
    if experiment.methods:
        models["student"] = experiment.student
    readouts = any(has_forecaster(entry.method) for entry in experiment.methods)
    requests: dict[Path, dict[str, Any]] = {}
    for key, entry in models.items():
        size = min(experiment.image_size, getattr(entry, "max_size", None) or experiment.image_size)
        if (entry.model, entry.weights, size) in KNOWN_GOOD:
            continue
        file = weights_file(entry.weights)
        if file and not file.is_file():
            raise UserError(f"{key}.weights: there is no file {file.absolute()}.")
        request = {
            "name": entry.model,
            "weights": str(file or entry.weights),
            "image_size": size,
            "size_key": "image_size" if size == experiment.image_size else f"{key}.max_size",
            "readouts": readouts and key == "student",
        }
        marker = PASSED / digest([request, version("timm"), file and file.stat().st_ctime_ns])
        if not marker.exists():
            requests[marker] = request | {"key": key}
    if not requests:
        return
    command = [sys.executable, "-m", "readout_kd.networks.check"]
    asked = json.dumps(list(requests.values()))
    answer = subprocess.run(command, input=asked, capture_output=True, text=True)
    if answer.returncode:
        raise UserError(answer.stdout.strip() or answer.stderr.strip())
    for marker, request in requests.items():
        write_text(marker, json.dumps(request))

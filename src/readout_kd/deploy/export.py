"""A student as files to ship: safetensors with a config for plain timm, and ONNX."""

import json
import shutil
import statistics
import timeit
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
from onnx_ir.passes.common import ClearMetadataAndDocStringPass

from readout_kd.deploy.onnx_classifier import INPUT, OUTPUT, OnnxClassifier
from readout_kd.deploy.torch_classifier import TorchClassifier
from readout_kd.errors import UserError
from readout_kd.networks.weights import open_trained
from readout_kd.runs.exports import DIGEST
from readout_kd.spec.clip_models import is_clip
from readout_kd.spec.model_files import CONFIG, KEY, ONNX
from readout_kd.spec.records import MODEL
from readout_kd.spec.settings import PRETRAINED, RANDOM
from readout_kd.util.files import atomic, file_digest, write_json
from readout_kd.util.provenance import processor

TIMED_CALLS = 30
# Of a logit, as a share of the largest.
TOLERANCE = 2e-3


def export_model(weights: Path, origins: Mapping[str, Mapping[str, str]], folder: Path) -> None:
    """`origins` names each role's `model` and `weights`."""
    model, about = open_trained(weights)
    with atomic(folder / ONNX) as draft:
        _write_onnx(model, about, draft)
        exported = OnnxClassifier(draft, threads=1)
        _require_agreement(exported, TorchClassifier(weights))
    with atomic(folder / MODEL) as draft:
        shutil.copyfile(weights, draft)
    facts = {
        DIGEST: file_digest(weights),
        "parameters": sum(parameter.numel() for parameter in model.parameters()),
        "latency_ms": round(_latency_ms(exported), 2),
        "processor": processor(),
        "origins": {role: _origin(**origin) for role, origin in origins.items()},
    }
    write_json(folder / CONFIG, _timm_config(model, about) | {KEY: about | facts})


def _write_onnx(model: Any, about: dict[str, Any], path: Path) -> None:
    # An example of one image would fix the batch size at one.
    example = torch.zeros(2, 3, about["image_size"], about["image_size"])
    program = torch.onnx.export(
        model.eval(),
        (example,),
        input_names=[INPUT],
        output_names=[OUTPUT],
        dynamic_shapes=({0: "batch"},),
        verbose=False,
    )
    assert program is not None
    # Each node would carry a stack trace, with this machine's paths in it.
    ClearMetadataAndDocStringPass()(program.model)
    program.model.metadata_props[KEY] = json.dumps(about)
    program.save(path, external_data=False)


def _require_agreement(exported: OnnxClassifier, original: TorchClassifier) -> None:
    size = original.about["image_size"]
    for count in (1, 3):
        pixels = np.random.default_rng(0).integers(0, 256, (count, size, size, 3), np.uint8)
        expected = original.logits(pixels)
        gap = np.abs(exported.logits(pixels) - expected).max()
        if not gap <= TOLERANCE * max(1, np.abs(expected).max()):
            raise UserError(
                f"{original.about['model']} has no faithful ONNX form: logits move by {gap:.2g}."
            )


def _latency_ms(classifier: OnnxClassifier) -> float:
    size = classifier.about["image_size"]
    pixels = np.zeros((1, size, size, 3), np.uint8)
    times = timeit.repeat(lambda: classifier.logits(pixels), number=1, repeat=TIMED_CALLS)
    return 1000 * statistics.median(times)


def _origin(model: str, weights: str) -> dict[str, str | None]:
    if weights != PRETRAINED:
        return {"model": model, "weights": RANDOM if weights == RANDOM else Path(weights).name}
    # timm records none for open_clip's models.
    licence = None if is_clip(model) else timm.get_pretrained_cfg(model).license  # type: ignore[union-attr]
    return {"model": model, "weights": weights, "licence": licence}


def _timm_config(model: Any, about: dict[str, Any]) -> dict[str, Any]:
    """What `timm.create_model("local-dir:…")` and `timm.data.create_transform` read."""
    size, known = about["image_size"], model.pretrained_cfg
    return {
        "architecture": known["architecture"],
        "num_classes": len(about["classes"]),
        "label_names": about["classes"],
        "model_args": about["arguments"],
        "pretrained_cfg": {
            **{key: known[key] for key in ("first_conv", "classifier", "fixed_input_size")},
            "input_size": [3, size, size],
            "interpolation": "bilinear",
            "crop_pct": 1.0,
            "crop_mode": "squash",
            "mean": about["mean"],
            "std": about["std"],
        },
    }

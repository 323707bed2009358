"""A student as files to ship: safetensors with a config for plain timm, and ONNX."""

import json
import shutil
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
from onnx_ir.passes.common import ClearMetadataAndDocStringPass

from readout_kd.batches.store import ImageStore
from readout_kd.deploy.int8 import NotWorthIt, write_int8
from readout_kd.deploy.latency import onnx_latency_ms
from readout_kd.deploy.onnx_classifier import INPUT, OUTPUT, OnnxClassifier
from readout_kd.deploy.torch_classifier import TorchClassifier
from readout_kd.errors import UserError
from readout_kd.networks.speed.class_token import class_token_features, reads_class_token_only
from readout_kd.networks.weights import open_trained
from readout_kd.runs.exports import DIGEST
from readout_kd.spec.clip_models import is_clip
from readout_kd.spec.model_files import CONFIG, KEY, ONNX
from readout_kd.spec.records import MODEL, PREDICTIONS
from readout_kd.spec.settings import PRETRAINED, RANDOM
from readout_kd.util.files import atomic, file_digest, write_json
from readout_kd.util.progress import log
from readout_kd.util.provenance import processor

# Of a logit, as a share of the largest.
TOLERANCE = 2e-3


def export_model(
    weights: Path,
    folder: Path,
    facts: dict[str, Any],
    temperature: float | None = None,
    int8_images: ImageStore | None = None,
) -> None:
    """`facts` join the description. With `int8_images`, the run's own, int8 is tried on them."""
    model, about = open_trained(weights)
    if temperature:
        about["temperature"] = temperature
    with atomic(folder / ONNX) as draft:
        _write_onnx(model, about, draft)
        _require_agreement(OnnxClassifier(draft, threads=1), TorchClassifier(weights))
        facts = facts | {"latency_ms": onnx_latency_ms(draft)}
        if int8_images:
            facts |= _try_int8(draft, int8_images, weights.with_name(PREDICTIONS), facts)
    with atomic(folder / MODEL) as draft:
        shutil.copyfile(weights, draft)
    facts |= {
        DIGEST: file_digest(weights),
        "parameters": sum(parameter.numel() for parameter in model.parameters()),
        "onnx_mb": round((folder / ONNX).stat().st_size / 1e6, 1),
        "processor": processor(),
    }
    write_json(folder / CONFIG, _timm_config(model, about) | {KEY: about | facts})


def _try_int8(
    path: Path, store: ImageStore, predictions: Path, facts: dict[str, Any]
) -> dict[str, Any]:
    """Replaces the model at `path` if it passes. Returns the facts that this adds or changes."""
    try:
        with atomic(path) as draft:
            figures, found = write_int8(path, draft, store, np.load(predictions))
    except NotWorthIt as reason:
        log.info("The model stays in float, because %s.", reason)
        return {"not_int8": str(reason)}
    with atomic(path.with_name(PREDICTIONS)) as draft:
        np.savez_compressed(draft, **found)
    figures["float_latency_ms"] = facts["latency_ms"]
    return {"int8": figures, "latency_ms": onnx_latency_ms(path)}


class _ClassTokenOnly(torch.nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, images: torch.Tensor) -> Any:
        return self.model.forward_head(class_token_features(self.model, images))


def _write_onnx(model: Any, about: dict[str, Any], path: Path) -> None:
    # An example of one image would fix the batch size at one.
    example = torch.zeros(2, 3, about["image_size"], about["image_size"])
    for module in model.modules():
        if hasattr(module, "fused_attn"):  # Exported, it becomes a longer and slower graph.
            module.fused_attn = False
    program = torch.onnx.export(
        (_ClassTokenOnly(model) if reads_class_token_only(model) else model).eval(),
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
        if not gap <= TOLERANCE * np.abs(expected).max(initial=1):
            raise UserError(
                f"{original.about['model']} has no faithful ONNX form: logits move by {gap:.2g}."
            )


def origin(model: str, weights: str) -> dict[str, str | None]:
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

"""Creating a timm model, and loading its initial weights from a file."""

from pathlib import Path
from typing import Any

import timm
from safetensors import SafetensorError, safe_open

from readout_kd.errors import UserError


def size_arguments(name: str, image_size: int) -> dict[str, int]:
    """What `timm.create_model` must be told about the image size."""
    fixed = timm.get_pretrained_cfg(name).fixed_input_size  # type: ignore[union-attr]
    return {"img_size": image_size} if fixed else {}


def create_model(
    name: str, classes: int, image_size: int, weights: Path | None = None, dropout: float = 0
) -> Any:
    """A timm model with a fresh classifier. It never touches the network."""
    arguments: dict[str, Any] = {"num_classes": classes, **size_arguments(name, image_size)}
    if dropout:
        arguments["drop_rate"] = dropout
    if weights is None:
        return timm.create_model(name, **arguments)
    # A class count that can't match makes timm drop the file's classifier, whatever its size.
    source = {"file": str(weights), "custom_load": False, "num_classes": -1}
    try:
        model = timm.create_model(name, pretrained=True, pretrained_cfg_overlay=source, **arguments)
        _require_same_layers(model, weights)
    except (RuntimeError, SafetensorError) as error:
        reason = " ".join(str(error).split())[:300]
        raise UserError(f"{weights} doesn't hold weights for {name}: {reason}") from error
    return model


def classifier_prefixes(model: Any) -> tuple[str, ...]:
    heads = model.pretrained_cfg["classifier"]
    return tuple(f"{head}." for head in ([heads] if isinstance(heads, str) else heads))


def _require_same_layers(model: Any, weights: Path) -> None:
    """Having dropped the classifier, timm loads whatever fits and leaves the rest random."""
    skipped = classifier_prefixes(model)
    with safe_open(weights, "pt") as file:
        unmatched = set(file.keys()) ^ set(model.state_dict())
    layers = [k for k in unmatched if not k.startswith(skipped) and "num_batches" not in k]
    if layers:
        raise RuntimeError(f"{len(layers)} tensors are in only one of them, such as {min(layers)}")

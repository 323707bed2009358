"""Opening a user's trained classifier with its own head, size and normalisation."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import timm
import torch
from safetensors.torch import load_file

from readout_kd.errors import UserError
from readout_kd.networks.creation import create_model
from readout_kd.networks.weights import open_trained
from readout_kd.spec.classifiers import output_names, timm_config
from readout_kd.spec.model_files import saved_about


def open_classifier(
    name: str, weights: Path, image_size: int, given: Sequence[str]
) -> tuple[Any, int]:
    """The model and the size of its input. `name` and `image_size` are for a file that has none."""
    count = len(output_names(weights, given))
    try:
        if saved_about(weights):
            model, about = open_trained(weights)
            image_size = about["image_size"]
        else:
            if timm_config(weights):
                model = timm.create_model(f"local-dir:{weights.parent}")
                image_size = _square_size(model, weights)
            else:
                model = create_model(name, count, image_size)
            model.load_state_dict(load_file(weights))
    except (RuntimeError, KeyError, TypeError, ValueError) as error:
        reason = " ".join(str(error).split())[:300]
        raise UserError(
            f"{weights} isn't a classifier of {name} with {count} classes: {reason}"
        ) from error
    with torch.no_grad():
        outputs = model.eval()(torch.zeros(1, 3, image_size, image_size)).shape[1]
    if outputs != count:
        raise UserError(f"{weights} has {outputs} outputs, but {count} classes are named for it.")
    return model, image_size


def _square_size(model: Any, weights: Path) -> int:
    channels, height, width = model.pretrained_cfg["input_size"]
    if channels != 3 or height != width:
        raise UserError(f"{weights} takes {channels} × {height} × {width}, not square RGB images.")
    return int(height)

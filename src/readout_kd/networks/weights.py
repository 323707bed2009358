"""Weight files: fetching pretrained ones, and saving trained ones in timm's own form."""

import json
from pathlib import Path
from typing import Any

import timm
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file

from readout_kd.errors import UserError
from readout_kd.networks.creation import create_model, size_arguments
from readout_kd.spec.model_files import FORMAT, KEY, read_about
from readout_kd.spec.settings import RunSpec
from readout_kd.util.files import atomic


def fetch_pretrained(name: str, path: Path) -> None:
    try:
        model = timm.create_model(name, pretrained=True)
    except Exception as error:  # timm passes on whatever its HTTP clients raise.
        raise UserError(
            f"The weights of {name} couldn't be fetched: {error}\n"
            f"Download model.safetensors from https://huggingface.co/timm/{name} and name it in "
            f"the config: {{model: {name}, weights: path/to/model.safetensors}}"
        ) from error
    _save(model, path, {})


def save_trained(model: Any, spec: RunSpec, classes: list[str], path: Path) -> None:
    """With all that is needed to use it: the model's name, class names and preprocessing."""
    description = {
        "format": FORMAT,
        "model": spec.model,
        "arguments": {"num_classes": len(classes), **size_arguments(spec.model, spec.input_size)},
        "classes": classes,
        "image_size": spec.input_size,
        "mean": model.pretrained_cfg["mean"],
        "std": model.pretrained_cfg["std"],
    }
    if spec.input_size != spec.image_size:
        description["decode_size"] = spec.image_size
    _save(model, path, {KEY: json.dumps(description)})


def open_trained(path: Path) -> tuple[Any, dict[str, Any]]:
    """The model, and the description that was saved with it."""
    try:
        with safe_open(path, "pt") as file:
            about = read_about(file.metadata() or {}, path)
    except (OSError, SafetensorError) as error:
        raise UserError(f"{path} isn't a readable safetensors file: {error}") from error
    # A name with a source, such as hf-hub:, would make timm fetch whatever the file says.
    if not timm.is_model(about["model"]) or ":" in about["model"]:
        raise UserError(f"{path} is of {about['model']}, which this version of timm doesn't have.")
    model = create_model(about["model"], len(about["classes"]), about["image_size"])
    model.load_state_dict(load_file(path))
    return model, about


def _save(model: Any, path: Path, metadata: dict[str, str]) -> None:
    state = {name: tensor.cpu().contiguous() for name, tensor in model.state_dict().items()}
    with atomic(path) as draft:
        save_file(state, draft, metadata or None)

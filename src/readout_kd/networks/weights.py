"""Weight files: fetching pretrained ones, and saving trained ones in timm's own form."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import timm
from safetensors.torch import load_file, save_file

from readout_kd.errors import UserError
from readout_kd.networks.creation import create_model, size_arguments
from readout_kd.spec.entries import takes_unlabelled
from readout_kd.spec.lineage import TrainedOn
from readout_kd.spec.model_files import FORMAT, KEY, read_about, read_metadata
from readout_kd.spec.settings import RunSpec
from readout_kd.util.files import atomic


def fetch_pretrained(name: str, path: Path) -> None:
    # Training imports this module, and needs no HTTP client.
    from readout_kd.util.retries import one_line, with_retries

    if path.exists():
        return  # Another experiment fetched it while this one waited for the lock.
    try:
        model = with_retries(lambda: timm.create_model(name, pretrained=True))
    except Exception as error:  # timm passes on whatever its HTTP clients raise.
        raise UserError(
            f"The weights of {name} couldn't be fetched: {one_line(error)}\n{_by_hand(name)}"
        ) from error
    _save(model, path, {})


def _by_hand(name: str) -> str:
    source: Any = timm.get_pretrained_cfg(name)
    tagged = name if "." in name or not source.tag else f"{name}.{source.tag}"
    address = f"https://huggingface.co/{source.hf_hub_id}" if source.hf_hub_id else source.url
    return (
        f"Download them from {address}, convert them if they aren't a .safetensors file, and name "
        f"the file in the config: {{model: {tagged}, weights: path/to/model.safetensors}}"
    )


def save_trained(
    model: Any,
    spec: RunSpec,
    classes: list[str],
    path: Path,
    trained_on: Sequence[TrainedOn] = (),
    value_ranges: Sequence[Any] = (),
) -> None:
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
    if trained_on:
        description["trained_on"] = list(trained_on)
    if value_ranges:
        description["value_ranges"] = list(value_ranges)
    if takes_unlabelled(spec.method):
        description["had_unlabelled_images"] = True
    if spec.input_size != spec.image_size:
        description["decode_size"] = spec.image_size
    _save(model, path, {KEY: json.dumps(description)})


def open_trained(path: Path) -> tuple[Any, dict[str, Any]]:
    """The model, and the description that was saved with it."""
    about = read_about(read_metadata(path), path)
    # A name with a source, such as hf-hub:, would make timm fetch whatever the file says.
    if not timm.is_model(about["model"]) or ":" in about["model"]:
        raise UserError(f"{path} is of {about['model']}, which this version of timm doesn't have.")
    model = create_model(about["model"], len(about["classes"]), about["image_size"])
    model.load_state_dict(load_file(path))
    # An untagged name's default may have changed since.
    model.pretrained_cfg |= {key: tuple(about[key]) for key in ("mean", "std")}
    return model, about


def _save(model: Any, path: Path, metadata: dict[str, str]) -> None:
    state = {name: tensor.cpu().contiguous() for name, tensor in model.state_dict().items()}
    with atomic(path) as draft:
        save_file(state, draft, metadata or None)

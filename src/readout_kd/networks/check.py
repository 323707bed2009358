"""Whether timm can build a model as a config asks. It runs as a process of its own."""

import json
import sys
from pathlib import Path

import timm
import torch

from readout_kd.errors import UserError
from readout_kd.networks.backbone import STAGES, Network
from readout_kd.networks.creation import create_model
from readout_kd.spec.settings import PRETRAINED, RANDOM
from readout_kd.util.names import suggest

SEARCHED_SIZES = 64


def check_model(
    key: str, name: str, weights: str, image_size: int, readouts: bool, size_key: str = "image_size"
) -> None:
    tagged = timm.list_models(pretrained=True)
    if name not in (known := [*timm.list_models(), *tagged]):
        raise UserError(f"{key}.model: timm has no model '{name}'. {suggest(name, known)}")
    if weights == PRETRAINED and not timm.is_model_pretrained(name) and name not in tagged:
        raise UserError(f"{key}.weights: {name} has no pretrained weights. Use '{RANDOM}'.")
    if not _takes(name, image_size):
        others = range(max(1, image_size - SEARCHED_SIZES), image_size + SEARCHED_SIZES)
        native = timm.get_pretrained_cfg(name).input_size[-1]  # type: ignore[union-attr]
        by_distance = sorted(others, key=lambda size: abs(size - image_size))
        even = (size for size in by_distance if size % 14 == 0 or size % 8 == 0)
        nearest = next((size for size in even if _takes(name, size)), native)
        raise UserError(f"{size_key}: {name} can't take {image_size}. Did you mean {nearest}?")
    if readouts:
        try:
            _skeleton(name, image_size).tap_stages(tuple(range(1, STAGES + 1)))
        except AttributeError as error:
            raise UserError(f"{key}.model: {name} can't have readouts: {error}") from error
    if weights not in (PRETRAINED, RANDOM):
        create_model(name, 2, image_size, Path(weights))


def _skeleton(name: str, image_size: int) -> Network:
    with torch.device("meta"):
        return Network(create_model(name, 2, image_size), image_size, freeze_bn=True)


def _takes(name: str, image_size: int) -> bool:
    try:
        network = _skeleton(name, image_size).eval()
        network(network.blank_image())
    except (AssertionError, RuntimeError, ValueError, ZeroDivisionError):
        return False
    # A transformer would silently ignore the pixels beyond its last whole patch.
    patch = getattr(getattr(network.model, "patch_embed", None), "patch_size", (1,))
    return bool(image_size % (patch if isinstance(patch, int) else patch[0]) == 0)


if __name__ == "__main__":
    try:
        for request in json.load(sys.stdin):
            check_model(**request)
    except UserError as problem:
        print(problem)
        sys.exit(1)

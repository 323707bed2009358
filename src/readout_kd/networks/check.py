"""Whether timm can build a model as a config asks, and how large it is.

It runs as a process of its own, which answers a JSON list of requests on its last line.
"""

import json
import sys
from pathlib import Path

import timm
import torch

from readout_kd.errors import UserError
from readout_kd.networks.backbone import STAGES, Network
from readout_kd.networks.classifier import open_classifier
from readout_kd.networks.creation import create_model
from readout_kd.networks.normalisation import require_right_normalisation
from readout_kd.networks.size import measure, size_of
from readout_kd.spec.classifiers import saved_model_name
from readout_kd.spec.model_sizes import ModelSize
from readout_kd.spec.settings import PRETRAINED, RANDOM
from readout_kd.util.names import suggest

SEARCHED_SIZES = 64


def check_model(
    key: str,
    name: str,
    weights: str,
    image_size: int,
    stages: bool,
    size_key: str = "image_size",
    classes: list[str] | None = None,
) -> ModelSize:
    """`classes` is given for a classifier that keeps its head. Its files may name them instead."""
    tagged = timm.list_models(pretrained=True)
    if name not in (known := [*timm.list_models(), *tagged]):
        raise UserError(f"{key}.model: timm has no model '{name}'. {suggest(name, known)}")
    if weights == PRETRAINED and not timm.is_model_pretrained(name) and name not in tagged:
        raise UserError(f"{key}.weights: {name} has no pretrained weights. Use '{RANDOM}'.")
    if classes is not None and (saved := saved_model_name(Path(weights))):
        if saved.partition(".")[0] != name.partition(".")[0]:
            raise UserError(f"{key}.model: {weights} is of {saved}, and not of {name}.")
        return _check_classifier(name, Path(weights), image_size, classes)
    if _why_unfit(name, image_size):
        native = timm.get_pretrained_cfg(name).input_size[-1]  # type: ignore[union-attr]
        if reason := _why_unfit(name, native):
            raise UserError(f"{key}.model: {name} isn't supported: {reason}. Choose another.")
        others = range(max(1, image_size - SEARCHED_SIZES), image_size + SEARCHED_SIZES)
        by_distance = sorted(others, key=lambda size: abs(size - image_size))
        even = (size for size in by_distance if size % 14 == 0 or size % 8 == 0)
        nearest = next((size for size in even if not _why_unfit(name, size)), native)
        raise UserError(f"{size_key}: {name} can't take {image_size}. Did you mean {nearest}?")
    if stages and (reason := _why_unfit(name, image_size, stages=True)):
        raise UserError(f"{key}.model: {name} has no stages for its method to read: {reason}.")
    if weights not in (PRETRAINED, RANDOM):
        create_model(name, 2, image_size, Path(weights))
        require_right_normalisation(key, name, Path(weights))
    if classes is not None:
        return _check_classifier(name, Path(weights), image_size, classes)
    return measure(name, image_size)


def _check_classifier(name: str, weights: Path, image_size: int, classes: list[str]) -> ModelSize:
    model, size = open_classifier(name, weights, image_size, classes)
    return size_of(model, size)._replace(features=model.head_hidden_size)


def _why_unfit(name: str, image_size: int, stages: bool = False) -> str | None:
    """Why the model can't be trained at this size. It is tried without weights or arithmetic."""
    try:
        with torch.device("meta"):
            network = Network(create_model(name, 2, image_size), image_size, freeze_bn=True)
        image = network.eval().blank_image()
        if not isinstance(network.model.forward_features(image), torch.Tensor):
            return "its body gives several feature maps, where one is needed"
        if stages:
            network.tap_stages(tuple(range(1, STAGES + 1)))
        if network.train()(torch.cat([image, image])).logits.shape != (2, 2):
            return "it doesn't give one score for each class"
    except Exception as error:  # Each of timm's families fails in its own way.
        return " ".join(str(error).split())[:200].rstrip(".") or type(error).__name__
    # A transformer would silently ignore the pixels beyond its last whole patch.
    patch = getattr(getattr(network.model, "patch_embed", None), "patch_size", (1,))
    whole = image_size % (patch if isinstance(patch, int) else patch[0]) == 0
    return None if whole else "its patches don't fill the image"


if __name__ == "__main__":
    try:
        print(json.dumps([check_model(**request) for request in json.load(sys.stdin)]))
    except UserError as problem:
        print(problem)
        sys.exit(1)

"""A frozen network, and the vector for each image that a linear head turns into logits."""

from dataclasses import replace
from typing import Any

import torch.nn.functional as F
from torch import Tensor, nn

from readout_kd.networks.backbone import Outputs
from readout_kd.networks.build import build_network
from readout_kd.networks.classifier import open_classifier
from readout_kd.networks.clip import ImageTower, open_clip_model
from readout_kd.networks.creation import create_model
from readout_kd.runs.identity import initial_weights
from readout_kd.runtime import Runtime
from readout_kd.spec.clip_models import is_clip
from readout_kd.spec.frozen import AS_IS, FROZEN
from readout_kd.spec.settings import RunSpec, Training


class Encoder(nn.Module):
    """Its `logits` are the vectors: a classifier's own outputs, or else features.

    A frozen teacher's have unit length. Other heads go into timm's model, which lacks that step.
    """

    def __init__(self, spec: RunSpec, runtime: Runtime) -> None:
        super().__init__()
        model, size = _open(spec)
        plain = replace(spec, image_size=size, max_size=None, train=Training())
        self.network = build_network(plain, model, runtime)
        self.is_classifier, self.unit_length = spec.method == AS_IS, has_unit_length(spec)
        self.eval().requires_grad_(False)

    def forward(self, images: Tensor) -> Outputs:
        if images.shape[-1] < self.network.image_size:
            images = F.interpolate(images, self.network.image_size, mode="bilinear")
        outputs: Outputs = self.network(images)
        if self.is_classifier:
            return outputs
        features = outputs.features
        return outputs._replace(logits=F.normalize(features) if self.unit_length else features)


def has_unit_length(spec: RunSpec) -> bool:
    return spec.role == "teacher" and spec.method in FROZEN


def _open(spec: RunSpec) -> tuple[Any, int]:
    """The model, and the size of its input."""
    if is_clip(spec.model):
        tower = ImageTower(open_clip_model(spec.model))
        return tower, tower.image_size
    weights = initial_weights(spec)
    assert weights is not None
    if spec.method == AS_IS:
        return open_classifier(spec.model, weights, spec.input_size, vars(spec.options)["classes"])
    return create_model(spec.model, 2, spec.input_size, weights), spec.input_size

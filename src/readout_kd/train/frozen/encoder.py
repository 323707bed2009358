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
from readout_kd.spec.frozen import AS_IS
from readout_kd.spec.settings import RunSpec


class Encoder(nn.Module):
    """Its `logits` are the vectors: a classifier's own outputs, or else unit-length features."""

    def __init__(self, spec: RunSpec, runtime: Runtime) -> None:
        super().__init__()
        model, size = _open(spec)
        self.network = build_network(replace(spec, image_size=size, max_size=None), model, runtime)
        self.is_classifier = spec.method == AS_IS
        self.eval().requires_grad_(False)

    def forward(self, images: Tensor) -> Outputs:
        if images.shape[-1] < self.network.image_size:
            images = F.interpolate(images, self.network.image_size, mode="bilinear")
        outputs: Outputs = self.network(images)
        if self.is_classifier:
            return outputs
        return outputs._replace(logits=F.normalize(outputs.features))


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

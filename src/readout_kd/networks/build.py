"""A model on its device, in the form that runs fastest there."""

from typing import Any

import torch
from timm.models import ResNet, group_parameters
from torch import nn

from readout_kd.networks.backbone import Network
from readout_kd.networks.speed.checkpointing import checkpoint_activations
from readout_kd.networks.speed.class_token import reads_class_token_only
from readout_kd.networks.speed.folding import fold_batch_norm
from readout_kd.networks.speed.slow_kernels import avoid_slow_kernels
from readout_kd.runtime import Runtime
from readout_kd.spec.settings import RunSpec


def build_network(spec: RunSpec, model: Any, runtime: Runtime) -> Network:
    network = Network(model, spec.input_size, spec.train.freeze_bn, runtime.bf16)
    if spec.train.freeze_bn:
        fold_batch_norm(model, network.blank_image())
    _freeze_early(model, spec.train.freeze_early)
    _pool_before_relu(model)
    if runtime.bf16 and not runtime.on_gpu:
        avoid_slow_kernels(model, spec.input_size)
    if not runtime.on_gpu:
        network.class_token_only = reads_class_token_only(model)
    network.to(runtime.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    if runtime.recompute:
        checkpoint_activations(network)
    runtime.compile_network(network)
    return network.train()


def _freeze_early(model: Any, share: float) -> None:
    """The layers are timm's groups: the stem, and then each block."""
    if share:
        layers = group_parameters(model, model.group_matcher(coarse=False))
        for index in sorted(layers)[: min(len(layers) - 1, round(share * len(layers)))]:
            for name in layers[index]:
                model.get_parameter(name).requires_grad_(False)


def _pool_before_relu(model: Any) -> None:
    """In a ResNet's stem the two commute, and the pooled maps are a quarter of the size."""
    resnet = isinstance(model, ResNet)
    if resnet and (type(model.act1), type(model.maxpool)) == (nn.ReLU, nn.MaxPool2d):
        model.act1, model.maxpool = model.maxpool, model.act1

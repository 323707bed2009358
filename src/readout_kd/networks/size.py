"""Measuring a timm model, without making its weights or doing its arithmetic."""

import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from readout_kd.networks.creation import create_model
from readout_kd.spec.model_sizes import ModelSize


def measure(name: str, image_size: int) -> ModelSize:
    with torch.device("meta"):
        return size_of(create_model(name, 0, image_size), image_size)


def size_of(model: nn.Module, image_size: int) -> ModelSize:
    outputs: list[int] = []
    hooks = [
        layer.register_forward_hook(lambda _, __, output: outputs.append(output.numel()))
        for layer in model.modules()
        if isinstance(layer, nn.Conv2d | nn.Linear)
    ]
    image = next(model.parameters()).new_zeros(1, 3, image_size, image_size)
    with FlopCounterMode(display=False) as counter:
        features = model.eval()(image)
    for hook in hooks:
        hook.remove()
    return ModelSize(
        parameters=sum(parameter.numel() for parameter in model.parameters()),
        multiply_adds=counter.get_total_flops() // 2,
        activations=sum(outputs),
        features=features.numel(),
    )

"""Ways around the bf16 kernels that are slow on a CPU, with the same maths and parameters."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from readout_kd.networks.speed.small_maps import SmallMapConv
from readout_kd.runtime import autocast

# Plain attention keeps a score for each pair of patches, which larger images can't afford.
MAX_SIZE_FOR_PLAIN_ATTENTION = 256


def avoid_slow_kernels(model: Any, image_size: int) -> None:
    # The fused attention kernel takes up to six times as long as two products.
    plain = image_size <= MAX_SIZE_FOR_PLAIN_ATTENTION
    for module in model.modules():
        if plain and hasattr(module, "fused_attn"):
            module.fused_attn = False
        if type(module) is nn.Conv2d:
            module.__class__ = SmallMapConv
        if _has_slow_gradient(module):
            module.forward = partial(_train_in_fp32, module.forward)


def _has_slow_gradient(module: nn.Module) -> bool:
    """oneDNN has quick bf16 gradients for a depthwise convolution only at 3 × 3 and stride 1."""
    depthwise = isinstance(module, nn.Conv2d) and module.groups == module.in_channels > 1
    return depthwise and (module.kernel_size, module.stride) != ((3, 3), (1, 1))


def _train_in_fp32(forward: Callable[[Tensor], Tensor], input: Tensor) -> Tensor:
    if not (torch.is_grad_enabled() and torch.is_autocast_enabled("cpu")):
        return forward(input)
    with autocast(input.device, enabled=False):
        return forward(input.float()).bfloat16()

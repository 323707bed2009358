"""A convolution with few output pixels, as one matrix product, for a CPU in bf16.

oneDNN rearranges the weights in every call. Deep in a network with small inputs, the weights
outnumber the activations, and that takes as long as the arithmetic.
"""

from itertools import product
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

MAX_OUTPUT_PIXELS = 16


class SmallMapConv(nn.Conv2d):
    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        if suits(self, input):
            return convolve(input, weight, bias, self.stride[0])
        return super()._conv_forward(input, weight, bias)


def suits(conv: nn.Conv2d, input: Tensor) -> bool:
    return (
        input.is_cpu
        and torch.is_autocast_enabled("cpu")
        and (conv.kernel_size, conv.padding, conv.dilation) == ((3, 3), (1, 1), (1, 1))
        and (conv.groups, conv.padding_mode) == (1, "zeros")
        and conv.stride[0] == conv.stride[1]
        and input.shape[2] * input.shape[3] <= MAX_OUTPUT_PIXELS * conv.stride[0] ** 2
    )


def convolve(input: Tensor, weight: Tensor, bias: Tensor | None, stride: int) -> Tensor:
    """A 3 × 3 convolution with a padding of 1. In channels-last, the permutations are free."""
    patches = _Patches.apply(F.pad(input.permute(0, 2, 3, 1), (0, 0, 1, 1, 1, 1)), stride)
    maps = F.linear(patches, weight.permute(0, 2, 3, 1).flatten(1), bias)
    # An in-place ReLU may follow, whose backward pass is slow on a view.
    return maps.permute(0, 3, 1, 2).clone()


def _windows(padded: Tensor, stride: int) -> Tensor:
    """A view, as [images, rows, columns, 3, 3, channels]."""
    return padded.unfold(1, 3, stride).unfold(2, 3, stride).movedim(3, -1)


class _Patches(torch.autograd.Function):
    """Each window as a row. `unfold`'s own backward pass takes ten times as long."""

    # So that a method may use `torch.func`, as it can with any other layer.
    generate_vmap_rule = True

    @staticmethod
    def forward(padded: Tensor, stride: int) -> Tensor:
        return _windows(padded, stride).flatten(3)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.shape, ctx.stride = inputs[0].shape, inputs[1]

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        padded = gradient.new_zeros(ctx.shape)
        windows = _windows(padded, ctx.stride)
        gradient = gradient.reshape(windows.shape)
        for row, column in product(range(3), repeat=2):
            windows[:, :, :, row, column].add_(gradient[:, :, :, row, column])
        return padded, None

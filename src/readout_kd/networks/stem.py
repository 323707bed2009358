"""A ResNet's stem, rearranged for a GPU. The maths and the parameters stay as they are.

The stem has few of a ResNet-18's operations and a large share of its time. Both forms here are
quicker only once compiled, so eager passes take the ordinary ones.
"""

from typing import Any

import torch
import torch.nn.functional as F
from timm.models import ResNet
from torch import Tensor, nn

from readout_kd.networks.folding import FoldedConv

NO_GRADIENT = 9


def speed_up_stem(model: nn.Module, image_size: int) -> list[nn.Module]:
    """Returns the modules that it changed: none, unless the stem is the classic one."""
    if not isinstance(model, ResNet) or image_size % 4:
        return []
    conv, pool = model.conv1, model.maxpool
    if type(conv) is not FoldedConv or type(pool) is not nn.MaxPool2d:
        return []
    if conv.weight.shape[1:] != (3, 7, 7) or type(model.act1) is not nn.ReLU:
        return []
    conv.__class__ = BlockedConv
    model.act1, model.maxpool = nn.Identity(), ReluMaxPool()
    return [conv, model.maxpool]


class BlockedConv(FoldedConv):
    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        convolve = blocked_conv if torch.compiler.is_compiling() else super()._conv_forward
        return convolve(input, weight, bias)


def blocked_conv(images: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """A 7 × 7 convolution of stride 2, as a 4 × 4 one over blocks of 2 × 2 pixels.

    Tensor cores need channels in eights. The blocks have 12, which are padded to 16.
    """
    blocks = F.pad(F.pixel_unshuffle(images, 2), (2, 1, 2, 1, 0, 4))
    kernel = F.pad(F.pixel_unshuffle(F.pad(weight, (1, 0, 1, 0)), 2), (0, 0, 0, 0, 0, 4))
    layout = torch.channels_last
    return F.conv2d(
        blocks.contiguous(memory_format=layout), kernel.contiguous(memory_format=layout), bias
    )


class ReluMaxPool(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        if torch.compiler.is_compiling():
            return SlicedReluMaxPool.apply(x)
        return F.max_pool2d(x, 3, 2, 1).relu_()


class SlicedReluMaxPool(torch.autograd.Function):
    """ReLU and 3 × 3 max pooling of stride 2. The backward pass needs one byte per output."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        height, width = x.shape[2:]
        padded = F.pad(x, (1, 0, 1, 0))
        # Starting from zero is the ReLU.
        best = torch.zeros_like(x[:, :, ::2, ::2])
        source = torch.full_like(best, NO_GRADIENT, dtype=torch.int8)
        for place in range(9):
            row, column = divmod(place, 3)
            value = padded[:, :, row : row + height : 2, column : column + width : 2]
            source = torch.where(value > best, place, source)
            best = best.maximum(value)
        ctx.save_for_backward(source)
        return best

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        images, channels, height, width = gradient.shape
        gradient, source = (
            F.pad(tensor, (0, 1, 0, 1)).permute(0, 2, 3, 1)
            for tensor in (gradient, *ctx.saved_tensors)
        )
        # An input pixel is (block row, row in block, block column, column in block). It lies in
        # its own block's window, and perhaps in those of the blocks below and to the right.
        within = torch.arange(2, device=gradient.device)
        total = gradient.new_zeros(())
        for down, right in ((0, 0), (0, 1), (1, 0), (1, 1)):
            row, column = within.view(2, 1, 1, 1) + 1 - 2 * down, within.view(2, 1) + 1 - 2 * right
            place = torch.where((row >= 0) & (column >= 0), 3 * row + column, -1).to(torch.int8)
            window = (
                slice(None),
                slice(down, down + height),
                None,
                slice(right, right + width),
                None,
            )
            total = total + torch.where(source[window] == place, gradient[window], 0)
        return total.reshape(images, 2 * height, 2 * width, channels).permute(0, 3, 1, 2)

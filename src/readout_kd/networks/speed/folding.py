"""Frozen BatchNorm, folded into the convolution before it.

This saves a pass over every activation. Scale and shift still train, and every parameter keeps
its name, so saved weights are in timm's ordinary form.
"""

from collections import Counter
from typing import Any

import torch
from timm.layers import BatchNormAct2d
from torch import Tensor, nn

from readout_kd.networks.speed.small_maps import SmallMapConv


class FoldedConv(SmallMapConv):
    # In a tuple, so that the norm isn't registered a second time as a child.
    norm: tuple[Any]

    def forward(self, input: Tensor) -> Tensor:
        (norm,) = self.norm
        scale = norm.weight * torch.rsqrt(norm.running_var + norm.eps)
        centre = norm.running_mean if self.bias is None else norm.running_mean - self.bias
        weight, bias = self.weight * scale.view(-1, 1, 1, 1), norm.bias - centre * scale
        return self._conv_forward(input, weight, bias)


class SkippedNorm(nn.BatchNorm2d):
    def forward(self, input: Tensor) -> Tensor:
        return input


class SkippedNormAct(BatchNormAct2d):
    def forward(self, x: Tensor) -> Tensor:
        return self.act(self.drop(x))


_SKIPPED = {nn.BatchNorm2d: SkippedNorm, BatchNormAct2d: SkippedNormAct}


def fold_batch_norm(model: nn.Module, example: Tensor) -> None:
    for conv, norm in _foldable_pairs(model, example):
        conv.__class__ = FoldedConv
        conv.norm = (norm,)
        norm.__class__ = _SKIPPED[type(norm)]


def _foldable_pairs(model: nn.Module, example: Tensor) -> list[tuple[Any, Any]]:
    """Convolutions whose output goes to one BatchNorm and nowhere else, by a trial pass."""
    norms: list[Any] = [module for module in model.modules() if type(module) in _SKIPPED]
    if not norms:
        return []
    convs = [module for module in model.modules() if type(module) is nn.Conv2d]
    producers: dict[Any, nn.Module] = {}
    sources: dict[nn.Module, Any] = {}
    calls: Counter[nn.Module] = Counter()

    def note(module: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        calls[module] += 1
        if type(module) is nn.Conv2d:
            producers[output.grad_fn] = module
        else:
            sources[module] = inputs[0].grad_fn

    hooks = [module.register_forward_hook(note) for module in convs + norms]
    with torch.enable_grad():
        uses = _count_uses(model.eval()(example).grad_fn)
    for hook in hooks:
        hook.remove()
    return [
        (conv, norm)
        for norm in norms
        if (conv := producers.get(sources.get(norm))) is not None
        and uses[sources[norm]] == calls[conv] == calls[norm] == 1
        and norm.affine
        and norm.track_running_stats
    ]


def _count_uses(root: Any) -> Counter[Any]:
    uses: Counter[Any] = Counter()
    pending = [root]
    while pending:
        for node, _ in pending.pop().next_functions:
            uses[node] += 1
            if node is not None and uses[node] == 1:
                pending.append(node)
    return uses

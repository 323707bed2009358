"""Activation checkpointing that leaves BatchNorm's statistics as they would be without it."""

from contextlib import suppress
from functools import partial
from typing import Any

from torch import Tensor
from torch.nn.modules.batchnorm import _BatchNorm

from readout_kd.networks.backbone import Network


def checkpoint_activations(network: Network) -> None:
    """Call this once the network is on its device."""
    with suppress(AssertionError):  # A few of timm's models have no checkpointing.
        network.model.set_grad_checkpointing()
    if network.has_live_statistics:
        _undo_repeated_updates(network)


def _undo_repeated_updates(network: Network) -> None:
    """The backward pass runs each layer again, so its statistics would see each batch twice."""
    norms = [m for m in network.modules() if isinstance(m, _BatchNorm) and m.affine]
    copies = [[(live, live.clone()) for live in norm.buffers(recurse=False)] for norm in norms]

    def remember(*_: Any) -> None:
        for pairs in copies:
            for live, kept in pairs:
                kept.copy_(live)

    def restore(pairs: list[tuple[Tensor, Tensor]], _: Tensor) -> None:
        for live, kept in pairs:
            live.data.copy_(kept)  # Through `.data`, or autograd would refuse a second backward.

    network.register_forward_hook(remember)
    for norm, pairs in zip(norms, copies, strict=True):
        # By the time that a layer's weight has its gradient, the layer has been run again.
        norm.weight.register_hook(partial(restore, pairs))

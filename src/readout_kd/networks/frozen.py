"""A network that only answers: it stays in eval mode, and is never trained, averaged or saved."""

import copy
from typing import Any, Self

import torch
from torch import nn


class Frozen:
    """It is no `nn.Module`, so that nothing done to the method that holds it can reach it."""

    def __init__(self, module: Any) -> None:
        self.module = module.eval().requires_grad_(False)

    @classmethod
    def copy_of(cls, module: nn.Module) -> Self:
        return cls(copy.deepcopy(module))

    @torch.no_grad()
    def __call__(self, *inputs: Any) -> Any:
        return self.module(*inputs)

    def tap_maps(self, stages: tuple[int, ...]) -> list[int]:
        """As `Network.tap_maps`."""
        widths: list[int] = self.module.tap_maps(stages)
        return widths

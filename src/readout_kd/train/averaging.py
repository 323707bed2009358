"""A moving average of the weights, which is what gets validated and kept."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from readout_kd.methods.base import Method
from readout_kd.runtime import Tensors


class Average:
    """It covers BatchNorm's statistics too. With `train.average` at 0 it does nothing."""

    def __init__(self, method: Method[Any], averaged: Tensors) -> None:
        """`averaged` is empty, or as an earlier attempt left it. It is updated in place."""
        train = method.task.train
        self.span = max(1.0, train.average * train.steps)
        weights = method.state_dict() if train.average else {}
        live = {name: value for name, value in weights.items() if value.is_floating_point()}
        for name, value in live.items():
            averaged[name] = torch.empty_like(value).copy_(averaged.get(name, value))
        self.live, self.averaged = list(live.values()), [averaged[name] for name in live]

    def update(self, steps_done: int) -> None:
        """A plain mean until it spans enough steps, so that the starting weights leave no trace."""
        if self.live:
            torch._foreach_lerp_(self.averaged, self.live, 1 / min(steps_done, self.span))

    @contextmanager
    def swapped_in(self) -> Iterator[None]:
        if not self.live:
            yield
            return
        # By value, because a captured graph holds the tensors themselves.
        kept = [value.clone() for value in self.live]
        torch._foreach_copy_(self.live, self.averaged)
        yield
        torch._foreach_copy_(self.live, kept)

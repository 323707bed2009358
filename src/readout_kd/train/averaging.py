"""A running average of a method's weights, BatchNorm's statistics among them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch

from readout_kd.methods.base import Method
from readout_kd.runtime import Tensors


class Average:
    def __init__(
        self, method: Method, averaged: Tensors, share: Callable[[int], float | None]
    ) -> None:
        """`averaged` is empty, or as an earlier attempt left it. It is updated in place.

        `share` gives the latest weights' share after each step. If None, this does nothing.
        """
        self.share = share
        weights = {} if share(1) is None else method.state_dict()
        live = {name: value for name, value in weights.items() if value.is_floating_point()}
        for name, value in live.items():
            averaged[name] = torch.empty_like(value).copy_(averaged.get(name, value))
        self.live, self.averaged = list(live.values()), [averaged[name] for name in live]

    def update(self, steps_done: int) -> None:
        if self.live and (share := self.share(steps_done)):
            torch._foreach_lerp_(self.averaged, self.live, share)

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

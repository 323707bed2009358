"""The learning rates through a run."""

import math
from typing import Any

import torch

from readout_kd.methods.base import Method

WARM_UP_SHARE = 0.05


def cosine_factor(step: int, steps: int) -> float:
    """Up in a straight line, and then down along half a cosine."""
    warm_up = math.ceil(WARM_UP_SHARE * steps)
    if step < warm_up:
        return (step + 1) / warm_up
    return (1 + math.cos(math.pi * (step - warm_up) / (steps - warm_up))) / 2


class Schedule:
    """Scales every rate of every one of a method's optimizers. Make it before the first step."""

    def __init__(self, method: Method[Any]) -> None:
        self.steps = method.task.train.steps
        self.rates: list[tuple[torch.Tensor, float]] = []
        if method.task.train.schedule == "constant":
            return
        for optimizer in method.optimizers:
            for group in optimizer.param_groups:
                # A number would be frozen into a captured graph, but a tensor is read each time.
                peak = group["lr"]
                group["lr"] = torch.tensor(peak, device=method.task.runtime.device)
                self.rates.append((group["lr"], peak))

    def set_rates(self, step: int) -> None:
        for rate, peak in self.rates:
            rate.fill_(peak * cosine_factor(step, self.steps))

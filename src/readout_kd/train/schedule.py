"""The learning rates through a run."""

import math

import torch

from readout_kd.methods.base import Method
from readout_kd.spec.settings import Training


def rate_factor(step: int, train: Training) -> float:
    """Up in a straight line, and then level or down along half a cosine."""
    warm_up = math.ceil(train.warm_up * train.steps)
    if step < warm_up:
        return (step + 1) / warm_up
    if train.schedule == "constant":
        return 1
    return (1 + math.cos(math.pi * (step - warm_up) / (train.steps - warm_up))) / 2


class Schedule:
    """Scales every rate of every one of a method's optimizers. Make it before the first step."""

    def __init__(self, method: Method) -> None:
        self.method, self.train = method, method.task.train
        self.rates: list[tuple[torch.Tensor, float]] = []
        level = self.train.schedule == "constant" and not self.train.warm_up
        if level and type(method).rate_factor is Method.rate_factor:
            return
        for optimizer in method.optimizers:
            for group in optimizer.param_groups:
                # A number would be frozen into a captured graph, but a tensor is read each time.
                peak = group["lr"]
                group["lr"] = torch.tensor(peak, device=method.task.runtime.device)
                self.rates.append((group["lr"], peak))

    def set_rates(self, step: int) -> None:
        for rate, peak in self.rates:
            rate.fill_(peak * rate_factor(step, self.train) * self.method.rate_factor(step))

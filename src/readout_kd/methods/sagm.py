"""SAGM (Wang et al., 2023): descend on the loss here, and on the loss a little way uphill."""

import torch
from torch import Tensor

from readout_kd.methods.base import Batch, Choice, bounded
from readout_kd.methods.erm import ERM
from readout_kd.runtime import Tensors

MIN_NORM = 1e-12


class SAGM(ERM):
    title = "SAGM"
    step_cost = 2
    replayable = True

    class Options:
        rho: float = bounded(0.05, ge=0)
        alpha: float = bounded(0.001, ge=0)

    class Search:
        rho = Choice(0.01, 0.02, 0.05, 0.1)
        alpha = Choice(0.001, 0.0005)

    options: Options

    def update(self, phase: str, batch: Batch) -> Tensors:
        loss = self._backward(batch)
        gradients = {p: p.grad for p in self.network.parameters() if p.grad is not None}
        first = list(gradients.values())
        # The second pass must leave BatchNorm's statistics as the first did.
        statistics = self.network.buffers() if self.network.has_live_statistics else ()
        parameters: list[Tensor] = list(gradients)
        changed = [*parameters, *statistics]
        with torch.no_grad():
            before = [values.clone() for values in changed]
            norm = torch.nn.utils.get_total_norm(first)
            scale = self.options.rho / (norm + MIN_NORM) - self.options.alpha
            torch._foreach_add_(parameters, torch._foreach_mul(first, scale))
        perturbed_loss = self._backward(batch)
        with torch.no_grad():
            torch._foreach_copy_(changed, before)
            torch._foreach_lerp_([p.grad for p in parameters if p.grad is not None], first, 0.5)
        self.optimizer.step()
        return {"loss": loss, "perturbed_loss": perturbed_loss}

    def _backward(self, batch: Batch) -> Tensor:
        self.optimizer.zero_grad()
        loss = self.loss(batch)
        loss.backward()
        return loss.detach()

"""First-order MLDG (Li et al., 2017): a step on one domain should help on another."""

import torch
import torch.nn.functional as F
from torch import Tensor

from readout_kd.methods.base import Batch, Powers, bounded
from readout_kd.methods.pairs import PairedMethod
from readout_kd.runtime import Tensors

ADAM_EPSILON = 1e-8


class MLDG(PairedMethod):
    title = "MLDG"
    step_cost = 2
    replayable = True

    class Options:
        beta: float = bounded(1.0, ge=0)

    class Search:
        beta = Powers(10, -1, 1)

    options: Options

    def update(self, phase: str, batch: Batch) -> Tensors:
        domains, beta = self.task.domains, self.options.beta
        parameters: list[Tensor] = [p for p in self.network.parameters() if p.requires_grad]
        start = [parameter.detach().clone() for parameter in parameters]
        total = [torch.zeros_like(parameter) for parameter in parameters]
        losses = []
        images, labels = self.pairs(batch.images, batch), self.pairs(batch.targets, batch)
        for pair in range(domains):
            loss, gradients = self._gradients(images[0][pair], labels[0][pair], parameters)
            torch._foreach_add_(total, gradients, alpha=1 / domains)
            self._look_ahead(parameters, gradients)
            loss_ahead, gradients = self._gradients(images[1][pair], labels[1][pair], parameters)
            torch._foreach_add_(total, gradients, alpha=beta / domains)
            with torch.no_grad():
                torch._foreach_copy_(parameters, start)
            losses.append(loss + beta * loss_ahead)
        for parameter, gradient in zip(parameters, total, strict=True):
            parameter.grad = gradient
        self.optimizer.step()
        return {"loss": torch.stack(losses).mean()}

    def _gradients(
        self, images: Tensor, labels: Tensor, parameters: list[Tensor]
    ) -> tuple[Tensor, list[Tensor]]:
        # Through `.grad`, which takes each parameter's layout: the batched operations need that.
        self.optimizer.zero_grad()
        loss = F.cross_entropy(self.network(images).logits, labels)
        loss.backward()
        return loss.detach(), [
            torch.zeros_like(p) if p.grad is None else p.grad for p in parameters
        ]

    @torch.no_grad()
    def _look_ahead(self, parameters: list[Tensor], gradients: list[Tensor]) -> None:
        """The first step of a fresh Adam, which is lr · g / (|g| + ε)."""
        if decay := self.task.train.weight_decay:
            torch._foreach_add_(gradients, parameters, alpha=decay)
        sizes = torch._foreach_abs(gradients)
        torch._foreach_add_(sizes, ADAM_EPSILON)
        for group in self.optimizer.param_groups:
            members = set(map(id, group["params"]))
            if not (own := [i for i, p in enumerate(parameters) if id(p) in members]):
                continue
            moved, steps, scales = (
                [each[i] for i in own] for each in (parameters, gradients, sizes)
            )
            # Under a schedule the rate is a tensor, which `value` can't be.
            if isinstance(rate := group["lr"], Tensor):
                torch._foreach_mul_(steps, rate)
                rate = 1
            torch._foreach_addcdiv_(moved, steps, scales, value=-rate)

"""Decoupled KD (Zhao et al., 2022): the label's probability and the rest's are matched apart."""

import torch
import torch.nn.functional as F
from torch import Tensor

from readout_kd.methods.base import Batch, Choice, Loss, Method, bounded
from readout_kd.methods.distillation import divergence
from readout_kd.util.progress import log


class DKD(Method):
    title = "DKD"
    from_teacher = ("logits",)
    replayable = True

    class Options:
        alpha: float = bounded(1.0, ge=0)
        beta: float = bounded(8.0, ge=0)
        temperature: float = bounded(4.0, gt=0)
        # The share of `steps` over which both terms rise: the authors' 20 epochs of 240.
        rise: float = bounded(0.083, ge=0, le=1)

    class Search:
        beta = Choice(1.0, 2.0, 4.0, 8.0, 10.0)

    options: Options

    def setup(self) -> None:
        super().setup()
        if self.task.classes == 2:
            log.warning("With two classes DKD's second term is zero, so `beta` does nothing.")

    def loss(self, batch: Batch) -> Loss:
        options, logits = self.options, self.network(batch.images).logits
        # Of mixed images, the class with the larger share.
        labels = batch.targets if batch.targets.ndim == 1 else batch.targets.argmax(1)
        target, others = (
            divergence(*pair).mean()
            for pair in zip(
                decouple(logits / options.temperature, labels),
                decouple(batch.extras["teacher_logits"] / options.temperature, labels),
                strict=True,
            )
        )
        rising_steps = max(1, options.rise * self.task.train.steps)
        scale = ((batch.step + 1).to(logits) / rising_steps).clamp_max(1) * options.temperature**2
        return {
            "label": F.cross_entropy(logits, batch.targets),
            "target": scale * options.alpha * target,
            "non_target": scale * options.beta * others,
        }


def decouple(logits: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """Logits for "the label or any other class", and among the other classes."""
    columns = torch.arange(logits.shape[1] - 1, device=logits.device)
    others = logits.gather(1, columns + (columns >= labels[:, None]))
    own = logits.gather(1, labels[:, None])
    return torch.cat([own, others.logsumexp(1, keepdim=True)], dim=1), others

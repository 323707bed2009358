"""KD on standardised logits (Sun et al., 2024): their pattern is matched, and not their scale."""

import torch.nn.functional as F
from torch import Tensor

from readout_kd.methods.base import Batch, Choice, Loss, Method, bounded
from readout_kd.methods.distillation import divergence
from readout_kd.util.progress import log

MIN_DEVIATION = 1e-7


class StandardizedKD(Method):
    title = "KD, standardised logits"
    from_teacher = ("logits",)
    replayable = True

    class Options:
        ce_weight: float = bounded(0.1, ge=0)
        kl_weight: float = bounded(9.0, ge=0)
        temperature: float = bounded(2.0, gt=0)

    class Search:
        kl_weight = Choice(3.0, 6.0, 9.0, 12.0)

    options: Options

    def setup(self) -> None:
        super().setup()
        if self.task.classes == 2:
            log.warning("With two classes, standardising erases the teacher's confidence.")

    def loss(self, batch: Batch) -> Loss:
        logits, tau = self.network(batch.images).logits, self.options.temperature
        student, teacher = (z_scores(z) / tau for z in (logits, batch.extras["teacher_logits"]))
        return {
            "label": self.options.ce_weight * F.cross_entropy(logits, batch.targets),
            "teacher": self.options.kl_weight * tau**2 * divergence(student, teacher).mean(),
        }


def z_scores(logits: Tensor) -> Tensor:
    return (logits - logits.mean(1, keepdim=True)) / (logits.std(1, keepdim=True) + MIN_DEVIATION)

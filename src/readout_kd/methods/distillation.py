"""The student's objective: Eqs. 1 to 3, with α = 1 − w and β = w."""

import torch.nn.functional as F
from torch import Tensor

from readout_kd.catalog import DistillationOptions
from readout_kd.methods.base import Batch


def distillation_loss(
    logits: Tensor, batch: Batch, weights: Tensor | float, options: DistillationOptions
) -> Tensor:
    """The batch's mean of (1 − w) · CE + w · KL(teacher ‖ student)."""
    tau = options.temperature
    ce = F.cross_entropy(
        logits / tau if options.temper_ce else logits, batch.labels, reduction="none"
    )
    student = (logits / tau).log_softmax(-1)
    teacher = (batch.extras["teacher_logits"] / tau).log_softmax(-1)
    kl = F.kl_div(student, teacher, reduction="none", log_target=True).sum(-1)
    if options.scale_kl:
        kl = kl * tau**2
    return ((1 - weights) * ce + weights * kl).mean()

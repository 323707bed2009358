"""The student's objective: Eqs. 1 to 3, with α = 1 − w and β = w."""

from typing import TypeVar

import torch.nn.functional as F
from torch import Tensor, nn

from readout_kd.methods.base import Batch, Method
from readout_kd.networks.backbone import Outputs
from readout_kd.spec.catalog import DistillationOptions

Options = TypeVar("Options", bound=DistillationOptions)


class Distiller(Method[Options]):
    """A method with a teacher. Unlike the paper's, it may match the teacher's features too."""

    def setup(self) -> None:
        super().setup()
        if self.options.feature_weight:
            assert self.task.teacher_width is not None
            projection = nn.Linear(self.network.feature_size, self.task.teacher_width)
            self.projection = projection.to(next(self.network.parameters()))
            lr = self.task.train.head_lr or self.task.train.lr
            self.optimizer.add_param_group({"params": self.projection.parameters(), "lr": lr})

    def student_loss(self, outputs: Outputs, batch: Batch, weights: Tensor | float) -> Tensor:
        loss = distillation_loss(outputs.logits, batch, weights, self.options)
        if not self.options.feature_weight:
            return loss
        projected = self.projection(outputs.features)
        similarity = F.cosine_similarity(projected, batch.extras["teacher_features"].to(projected))
        return loss + self.options.feature_weight * (1 - similarity).mean()


def distillation_loss(
    logits: Tensor, batch: Batch, weights: Tensor | float, options: DistillationOptions
) -> Tensor:
    """The batch's mean of (1 − w) · CE + w · KL(teacher ‖ student)."""
    tau = options.temperature
    ce = F.cross_entropy(
        logits / tau if options.temper_ce else logits, batch.targets, reduction="none"
    )
    student = (logits / tau).log_softmax(-1)
    teacher = (batch.extras["teacher_logits"] / tau).log_softmax(-1)
    kl = F.kl_div(student, teacher, reduction="none", log_target=True).sum(-1)
    if options.scale_kl:
        kl = kl * tau**2
    return ((1 - weights) * ce + weights * kl).mean()

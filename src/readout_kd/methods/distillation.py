"""The student's objective: Eqs. 1 to 3, with α = 1 − w and β = w."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from readout_kd.methods.base import Batch, Method, bounded
from readout_kd.networks.backbone import Outputs


class Distiller(Method):
    """A method with a teacher. Unlike the paper's, it may match the teacher's features too."""

    from_teacher = ("logits",)

    class Options:
        temperature: float = bounded(3.0, gt=0)
        scale_kl: bool = True
        temper_ce: bool = False
        feature_weight: float = bounded(0.0, ge=0)

    options: Options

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

    @torch.no_grad()
    def eval_pass(self, batch: Batch) -> Outputs:
        outputs: Outputs = self.network.eval()(batch.images)
        self.network.train()
        return outputs


def distillation_loss(
    logits: Tensor, batch: Batch, weights: Tensor | float, options: Distiller.Options
) -> Tensor:
    """The batch's mean of (1 − w) · CE + w · KL(teacher ‖ student)."""
    tau = options.temperature
    ce = F.cross_entropy(
        logits / tau if options.temper_ce else logits, batch.targets, reduction="none"
    )
    kl = divergence(logits / tau, batch.extras["teacher_logits"] / tau)
    if options.scale_kl:
        kl = kl * tau**2
    return ((1 - weights) * ce + weights * kl).mean()


def divergence(student: Tensor, teacher: Tensor) -> Tensor:
    """Each image's KL(teacher ‖ student), from logits."""
    student, teacher = student.log_softmax(-1), teacher.log_softmax(-1)
    return F.kl_div(student, teacher, reduction="none", log_target=True).sum(-1)

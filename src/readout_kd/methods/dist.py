"""DIST (Huang et al., 2022): probabilities need only correlate with the teacher's."""

import torch.nn.functional as F
from torch import Tensor

from readout_kd.methods.base import Batch, Choice, Loss, Method, bounded
from readout_kd.util.progress import log

MIN_NORM = 1e-8


class DIST(Method):
    title = "DIST"
    from_teacher = ("logits",)
    replayable = True

    class Options:
        # The weights of the correlation over an image's classes, and over a class's images.
        beta: float = bounded(1.0, ge=0)
        gamma: float = bounded(1.0, ge=0)
        temperature: float = bounded(1.0, gt=0)

    class Search:
        beta = Choice(1.0, 2.0)
        gamma = Choice(1.0, 2.0)
        temperature = Choice(1.0, 2.0, 4.0)

    options: Options

    def setup(self) -> None:
        super().setup()
        if self.task.classes == 2:
            log.warning("With two classes DIST's correlation within an image is always 1 or -1.")

    def loss(self, batch: Batch) -> Loss:
        logits, tau = self.network(batch.images).logits, self.options.temperature
        student, teacher = ((z / tau).softmax(1) for z in (logits, batch.extras["teacher_logits"]))
        return {
            "label": F.cross_entropy(logits, batch.targets),
            "inter_class": self.options.beta * tau**2 * pearson_distance(student, teacher, 1),
            "intra_class": self.options.gamma * tau**2 * pearson_distance(student, teacher, 0),
        }


def pearson_distance(first: Tensor, second: Tensor, dim: int) -> Tensor:
    first, second = first - first.mean(dim, keepdim=True), second - second.mean(dim, keepdim=True)
    norms = first.norm(dim=dim) * second.norm(dim=dim)
    return 1 - ((first * second).sum(dim) / (norms + MIN_NORM)).mean()

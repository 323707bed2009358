"""Control: the level of the adjusted weights, σ(μ*), with no forecaster behind it."""

import math

from torch import Tensor

from readout_kd.methods.base import Batch
from readout_kd.methods.distillation import Distiller


class ConstantKD(Distiller):
    title = "KD, constant weights"
    trains_on = "student"
    replayable = True

    class Options(Distiller.Options):
        mu: float = 0.5

    options: Options

    def loss(self, batch: Batch) -> Tensor:
        weight = (1 + math.tanh(self.options.mu / 2)) / 2  # σ(μ*), in a form that can't overflow
        return self.student_loss(self.network(batch.images), batch, weight)

"""Plain knowledge distillation (Hinton et al., 2015)."""

from torch import Tensor

from readout_kd.catalog import KDOptions
from readout_kd.methods.base import Batch, Method
from readout_kd.methods.distillation import distillation_loss


class KD(Method[KDOptions]):
    def loss(self, batch: Batch) -> Tensor:
        logits = self.network(batch.images).logits
        return distillation_loss(logits, batch, self.options.weight, self.options)

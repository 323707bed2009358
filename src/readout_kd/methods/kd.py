"""Plain knowledge distillation (Hinton et al., 2015)."""

from torch import Tensor

from readout_kd.methods.base import Batch
from readout_kd.methods.distillation import Distiller
from readout_kd.spec.catalog import KDOptions


class KD(Distiller[KDOptions]):
    def loss(self, batch: Batch) -> Tensor:
        return self.student_loss(self.network(batch.images), batch, self.options.weight)

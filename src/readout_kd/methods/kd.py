"""Plain knowledge distillation (Hinton et al., 2015)."""

from torch import Tensor

from readout_kd.methods.base import Batch, bounded
from readout_kd.methods.distillation import Distiller


class KD(Distiller):
    title = "KD"
    replayable = True

    class Options(Distiller.Options):
        weight: float = bounded(0.5, ge=0, le=1)

    options: Options

    def loss(self, batch: Batch) -> Tensor:
        return self.student_loss(self.network(batch.images), batch, self.options.weight)

"""Control: a perfect forecaster. The adjustment gets the student's true correctness for z."""

from readout_kd.methods.base import Batch, bounded, descend
from readout_kd.methods.distillation import Distiller
from readout_kd.networks.forecaster import adjusted_weights
from readout_kd.runtime import Tensors


class OracleKD(Distiller):
    title = "KD, perfect forecaster"
    trains_on = "student"
    replayable = True

    class Options(Distiller.Options):
        mu: float = 0.5
        sigma: float = bounded(0.1, ge=0)

    options: Options

    def update(self, phase: str, batch: Batch) -> Tensors:
        # The forecaster's target is correctness in eval mode (Eq. 6).
        differs = self.network.has_live_statistics or self.network.has_dropout
        judged = self.eval_pass(batch) if differs else None
        outputs = self.network(batch.images)
        correct = (judged or outputs).logits.argmax(-1) == batch.labels
        z = correct.to(outputs.logits.dtype)
        weights = adjusted_weights(z, self.options.mu, self.options.sigma)
        loss = self.student_loss(outputs, batch, weights)
        return {"loss": descend(self.optimizer, loss), "weight": weights}

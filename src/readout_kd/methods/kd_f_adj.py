"""The paper's method: the forecaster's logits are standardised within each batch."""

from torch import Tensor

from readout_kd.methods.base import Batch, bounded
from readout_kd.methods.kd_f import ForecastKD
from readout_kd.networks.forecaster import adjusted_weights


class AdjustedKD(ForecastKD):
    title = "KD+F+ADJ"
    replayable = True

    class Options(ForecastKD.Options):
        mu: float = 0.5
        sigma: float = bounded(0.1, ge=0)

    options: Options

    def weights(self, z: Tensor, batch: Batch) -> Tensor:
        return adjusted_weights(z, self.options.mu, self.options.sigma)

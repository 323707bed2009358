"""The paper's method: the forecaster's logits are standardised within each batch."""

from torch import Tensor

from readout_kd.methods.base import Batch
from readout_kd.methods.kd_f import ForecastKD
from readout_kd.networks.forecaster import adjusted_weights
from readout_kd.spec.catalog import AdjustedOptions


class AdjustedKD(ForecastKD[AdjustedOptions]):
    def weights(self, z: Tensor, batch: Batch) -> Tensor:
        return adjusted_weights(z, self.options.mu, self.options.sigma)

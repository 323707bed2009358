"""Deep CORAL (Sun and Saenko, 2016): match the means and covariances of features."""

import torch.nn.functional as F
from torch import Tensor

from readout_kd.methods.alignment import Alignment


def covariance(features: Tensor) -> Tensor:
    # torch.cov checks its arguments on the host.
    centred = features - features.mean(0)
    return centred.T @ (centred / (len(features) - 1))


class CORAL(Alignment):
    def distance(self, first: Tensor, second: Tensor) -> Tensor:
        means = F.mse_loss(first.mean(0), second.mean(0))
        return means + F.mse_loss(covariance(first), covariance(second))

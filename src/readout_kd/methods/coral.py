"""Deep CORAL (Sun and Saenko, 2016): match the means and covariances of features."""

import torch.nn.functional as F
from torch import Tensor

from readout_kd.methods.alignment import Alignment
from readout_kd.methods.base import Powers


def covariance(features: Tensor) -> Tensor:
    # torch.cov checks its arguments on the host.
    centred = features - features.mean(0)
    return centred.T @ (centred / (len(features) - 1))


class CORAL(Alignment):
    title = "CORAL"
    replayable = True

    class Search:
        gamma = Powers(10, -1, 1)

    def distance(self, first: Tensor, second: Tensor) -> Tensor:
        means = F.mse_loss(first.mean(0), second.mean(0))
        return means + F.mse_loss(covariance(first), covariance(second))

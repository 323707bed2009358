"""Maximum mean discrepancy (Li et al., 2018), under a sum of Gaussian kernels."""

import torch
from torch import Tensor

from readout_kd.methods.alignment import Alignment
from readout_kd.methods.base import Powers


def mean_kernel(first: Tensor, second: Tensor) -> Tensor:
    # Expanding the square would leave rounding noise on the diagonal, which c = 1000 magnifies.
    squared_distances = (first[:, None] - second[None]).square().sum(-1)
    bandwidths = torch.logspace(-3, 3, 7, dtype=first.dtype, device=first.device)
    return torch.exp(-squared_distances[..., None] * bandwidths).sum(-1).mean()


class MMD(Alignment):
    title = "MMD"
    replayable = True

    class Search:
        gamma = Powers(10, -1, 1)

    def distance(self, first: Tensor, second: Tensor) -> Tensor:
        within = mean_kernel(first, first) + mean_kernel(second, second)
        return within - 2 * mean_kernel(first, second)

"""Empirical risk minimisation."""

import torch.nn.functional as F
from torch import Tensor

from readout_kd.methods.base import Batch, Method


class ERM(Method):
    title = "ERM"
    replayable = True

    def loss(self, batch: Batch) -> Tensor:
        return F.cross_entropy(self.network(batch.images).logits, batch.targets)

"""Empirical risk minimisation."""

import torch.nn.functional as F
from torch import Tensor

from readout_kd.methods.base import Batch, Method
from readout_kd.spec.catalog import NoOptions


class ERM(Method[NoOptions]):
    def loss(self, batch: Batch) -> Tensor:
        return F.cross_entropy(self.network(batch.images).logits, batch.targets)

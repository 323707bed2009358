"""GroupDRO (Sagawa et al., 2020): domains that keep a high loss gain weight."""

import torch.nn.functional as F
from torch import Tensor

from readout_kd.methods.base import Batch, Method
from readout_kd.spec.catalog import GroupDROOptions


class GroupDRO(Method[GroupDROOptions]):
    log_weights: Tensor

    def setup(self) -> None:
        super().setup()
        zeros = next(self.network.parameters()).new_zeros(self.task.domains)
        self.register_buffer("log_weights", zeros)

    def loss(self, batch: Batch) -> Tensor:
        logits = self.network(batch.images).logits
        losses = self.by_domain(F.cross_entropy(logits, batch.targets, reduction="none")).mean(1)
        self.log_weights.add_(losses.detach(), alpha=self.options.eta)
        return (self.log_weights.softmax(0) * losses).mean()

"""GroupDRO (Sagawa et al., 2020): domains that keep a high loss gain weight."""

import torch.nn.functional as F
from torch import Tensor

from readout_kd.methods.base import Batch, Method, Powers, bounded


class GroupDRO(Method):
    title = "GroupDRO"
    replayable = True

    class Options:
        eta: float = bounded(0.01, ge=0)

    class Search:
        eta = Powers(10, -3, -1)

    options: Options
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

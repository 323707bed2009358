"""Mixup across domains (Yan et al., 2020)."""

import numpy as np
import torch.nn.functional as F
from torch import Tensor

from readout_kd.methods.base import Batch, Draws, Powers, bounded
from readout_kd.methods.pairs import PairedMethod


class Mixup(PairedMethod):
    title = "Mixup"
    replayable = True

    class Options:
        alpha: float = bounded(0.2, gt=0)

    class Search:
        alpha = Powers(10, -1, 1)

    options: Options

    def draw(self, rng: np.random.Generator) -> Draws:
        shares = rng.beta(self.options.alpha, self.options.alpha, self.task.domains)
        return super().draw(rng) | {"mixup_lambda": shares.astype(np.float32)}

    def loss(self, batch: Batch) -> Tensor:
        share = batch.extras["mixup_lambda"]
        first, second = self.pairs(batch.images, batch)
        mixed = second.lerp(first, share.view(-1, *[1] * (first.ndim - 1)))
        logits = self.network(mixed.flatten(0, 1)).logits
        first_loss, second_loss = (
            self.by_domain(F.cross_entropy(logits, own.flatten(0, 1), reduction="none")).mean(1)
            for own in self.pairs(batch.targets, batch)
        )
        return second_loss.lerp(first_loss, share).mean()

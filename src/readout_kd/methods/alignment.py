"""Cross-entropy, plus a penalty on the distance between each two domains' features."""

from itertools import combinations

import torch
import torch.nn.functional as F
from torch import Tensor

from readout_kd.methods.base import Batch, Method, bounded


class Alignment(Method):
    min_sources = 2

    class Options:
        gamma: float = bounded(1.0, ge=0)

    options: Options

    def distance(self, first: Tensor, second: Tensor) -> Tensor:
        raise NotImplementedError

    def loss(self, batch: Batch) -> Tensor:
        outputs = self.network(batch.images)
        pairs = combinations(self.by_domain(outputs.features).unbind(), 2)
        penalty = torch.stack([self.distance(*pair) for pair in pairs]).mean()
        return F.cross_entropy(outputs.logits, batch.targets) + self.options.gamma * penalty

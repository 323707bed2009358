"""Domains paired at random: shuffle them, and pair each with the next, cyclically."""

import numpy as np
from torch import Tensor

from readout_kd.methods.base import Batch, Draws, Method


class PairedMethod(Method):
    min_sources = 2

    def draw(self, rng: np.random.Generator) -> Draws:
        return {"domain_order": rng.permutation(self.task.domains)}

    def pairs(self, values: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
        """Each pair's first and second member, both as [pairs, images, ...]."""
        order, grouped = batch.extras["domain_order"], self.by_domain(values)
        return grouped[order], grouped[order.roll(-1)]

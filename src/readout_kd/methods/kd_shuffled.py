"""Control: the adjusted weights, each given to a random image of the batch."""

import numpy as np
from torch import Tensor

from readout_kd.methods.base import Batch, Draws
from readout_kd.methods.kd_f_adj import AdjustedKD


class ShuffledKD(AdjustedKD):
    title = "KD, shuffled weights"
    replayable = True

    def draw(self, rng: np.random.Generator) -> Draws:
        return {"shuffle": rng.permutation(self.task.domains * self.task.train.batch_per_domain)}

    def weights(self, z: Tensor, batch: Batch) -> Tensor:
        return super().weights(z, batch)[batch.extras["shuffle"]]

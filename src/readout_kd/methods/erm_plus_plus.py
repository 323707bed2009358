"""ERM++ (Teterwak et al., 2023): the head alone at first, averaged weights, and live BatchNorm.

`docs/method.md` lists the parts of the authors' recipe that are left out.
"""

import math

from torch import nn

from readout_kd.methods.base import NETWORK, Batch, Choice, Turn, Validation, bounded, descend
from readout_kd.methods.erm import ERM
from readout_kd.runtime import Tensors

HEAD = "head"
# The rate falls by FALL at the second validation in a row whose loss isn't lower by MIN_GAIN.
PATIENCE, MIN_GAIN, FALL = 1, 1e-4, 0.1


class ERMPlusPlus(ERM):
    title = "ERM++"
    replayable = True

    class Options:
        # Shares of `steps`. Of 5,001, they are the authors' 500 and 600.
        head_only: float = bounded(0.1, ge=0, lt=1)
        average_from: float = bounded(0.12, ge=0, le=1)

    class Search:
        head_only = Choice(0.05, 0.1)

    class Train:
        freeze_bn = False

    options: Options

    def setup(self) -> None:
        super().setup()
        train = self.task.train
        head = nn.ParameterList(self.network.classifier_parameters())
        self.head_optimizer = self.adam(head, lr=train.head_lr or train.lr)
        self.head_steps = int(self.options.head_only * train.steps)
        self.lowest_loss, self.misses, self.falls = math.inf, 0, 0

    def turns(self, step: int) -> list[Turn]:
        return [Turn(HEAD if step < self.head_steps else NETWORK, step)]

    def update(self, phase: str, batch: Batch) -> Tensors:
        optimizer = self.head_optimizer if phase == HEAD else self.optimizer
        return {"loss": descend(optimizer, self.loss(batch))}

    def average_share(self, steps_done: int) -> float:
        first = max(1, int(self.options.average_from * self.task.train.steps))
        return 1 / max(1, steps_done - first + 1)

    def after_validation(self, validation: Validation) -> None:
        if validation.steps_done <= self.head_steps:
            return
        if validation.loss < (1 - MIN_GAIN) * self.lowest_loss:
            self.lowest_loss, self.misses = validation.loss, 0
        elif self.misses < PATIENCE:
            self.misses += 1
        else:
            self.misses, self.falls = 0, self.falls + 1

    def rate_factor(self, step: int) -> float:
        return FALL**self.falls

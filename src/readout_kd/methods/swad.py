"""SWAD (Cha et al., 2021): ERM's weights, averaged over the valley of the validation loss.

The authors' code decides which segments are averaged. Its figures are matched, so as there, the
valley's first segments may count twice.
"""

from statistics import mean

import torch
from torch import Tensor

from readout_kd.methods.base import Choice, Validation, bounded
from readout_kd.methods.erm import ERM
from readout_kd.runtime import Tensors
from readout_kd.util.progress import log

# The valley starts when the oldest of this many losses is their lowest.
START_PATIENCE = 3
# It ends when this many in a row are above the threshold.
END_PATIENCE = 6


class SWAD(ERM):
    title = "SWAD"
    replayable = True

    class Options:
        # Each ends in a validation. Over 5,001 steps, that is the authors' one every 100.
        segments: int = bounded(50, ge=1, le=10_000)
        tolerance: float = bounded(0.3, ge=0)

    class Search:
        tolerance = Choice(0.2, 0.3)

    class Train:
        # The live weights' loss finds the valley.
        average = 0.0

    options: Options

    def setup(self) -> None:
        super().setup()
        self.segment = [p.detach().clone() for p in self.network.parameters()]
        self.segment_steps = 0
        # The latest segments' losses, and their mean weights on the host.
        self.losses: list[float] = []
        self.means: list[list[Tensor]] = []
        self.valley: list[Tensor] = []
        self.valley_segments = 0
        self.threshold: float | None = None
        # Segments from the lowest one on, once the valley has started.
        self.since_lowest = START_PATIENCE
        self.ended = False

    @torch.no_grad()
    def after_step(self, steps_done: int) -> None:
        if not self.ended:
            self.segment_steps += 1
            live: list[Tensor] = list(self.network.parameters())
            torch._foreach_lerp_(self.segment, live, 1 / self.segment_steps)

    def validates_after(self, steps_done: int) -> bool:
        count, steps = self.options.segments, self.task.train.steps
        return steps_done * count // steps > (steps_done - 1) * count // steps

    def after_validation(self, validation: Validation) -> None:
        if self.ended:
            return
        on_host = [values.to("cpu", copy=True) for values in self.segment]
        self.means = [*self.means, on_host][-END_PATIENCE:]
        self.losses = [*self.losses, validation.loss][-END_PATIENCE:]
        self.segment_steps = 0
        if self.threshold is None:
            self._look_for_start()
            return
        self.since_lowest += 1
        if self.since_lowest >= len(self.losses):
            self.ended = min(self.losses) > self.threshold
            if not self.ended:
                self._add_to_valley(self.means[0])

    def _look_for_start(self) -> None:
        latest = self.losses[-START_PATIENCE:]
        if len(latest) == START_PATIENCE and latest[0] == min(latest):
            self.threshold = (1 + self.options.tolerance) * mean(latest)
            early = self.losses[: END_PATIENCE - START_PATIENCE + 1]
            first = max((i + 1 for i, loss in enumerate(early) if loss > self.threshold), default=0)
            # The lowest segment stands in until another is added.
            self.valley = [values.clone() for values in self.means[-START_PATIENCE]]
            for weights in self.means[first + 1 : len(early)]:
                self._add_to_valley(weights)

    def _add_to_valley(self, weights: list[Tensor]) -> None:
        self.valley_segments += 1
        for averaged, values in zip(self.valley, weights, strict=True):
            averaged.lerp_(values.to(averaged), 1 / self.valley_segments)

    def final_weights(self) -> Tensors:
        if self.threshold is None:
            log.warning("SWAD's validation loss never stopped falling. Its last segment is kept.")
            self.valley = self.means[-1]
        elif not self.ended:
            for index in range(1, len(self.losses)):
                if min(self.losses[index:]) <= self.threshold:
                    self._add_to_valley(self.means[index])
        return dict(zip(dict(self.network.named_parameters()), self.valley, strict=True))

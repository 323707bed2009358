"""MIRO (Cha et al., 2022): each stage's features should stay predictive of the pretrained ones."""

import math

import torch.nn.functional as F
from torch import Tensor, nn

from readout_kd.methods.base import Batch, Choice, Frozen, Loss, Method, bounded

STEM_AND_STAGES = (0, 1, 2, 3, 4)
FIRST_VARIANCE = 0.1
MIN_VARIANCE = 1e-5


class MIRO(Method):
    title = "MIRO"
    uses_stages = True
    step_cost = 1.4
    replayable = True

    class Options:
        penalty: float = bounded(0.1, ge=0)
        variance_lr_factor: float = bounded(10.0, gt=0)

    class Search:
        penalty = Choice(1.0, 0.1, 0.01, 0.001)

    options: Options

    def setup(self) -> None:
        super().setup()
        widths = self.network.tap_maps(STEM_AND_STAGES)
        self.initial = Frozen.copy_of(self.network)
        self.task.runtime.compile_network(self.initial.module)
        # One for each channel, before the softplus.
        start = math.log(math.expm1(FIRST_VARIANCE - MIN_VARIANCE))
        like = next(self.network.parameters())
        self.variances = nn.ParameterList(like.new_full([width], start) for width in widths)
        lr = self.options.variance_lr_factor * self.task.train.lr
        self.optimizer.add_param_group({"params": self.variances.parameters(), "lr": lr})

    def loss(self, batch: Batch) -> Loss:
        outputs = self.network(batch.images)
        stages = zip(outputs.maps, self.initial(batch.images).maps, self.variances, strict=True)
        first, *others = (surprise(*stage) for stage in stages)
        return {
            "label": F.cross_entropy(outputs.logits, batch.targets),
            "penalty": self.options.penalty * sum(others, first),
        }


def surprise(features: Tensor, initial: Tensor, raw_variance: Tensor) -> Tensor:
    """The negative log-likelihood of `initial` under a Gaussian around `features`."""
    variance = F.softplus(raw_variance) + MIN_VARIANCE
    errors = (features - initial).square().mean((0, 2, 3))
    return (errors / variance + variance.log()).mean() / 2

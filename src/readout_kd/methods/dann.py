"""DANN (Ganin et al., 2016): features from which a discriminator can't tell the domain."""

from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from readout_kd.methods.base import NETWORK, Batch, Choice, Method, Powers, Turn, bounded, descend
from readout_kd.runtime import Tensors

DISCRIMINATOR = "discriminator"


class DANN(Method):
    title = "DANN"
    min_sources = 2
    replayable = True

    class Options:
        adversary_weight: float = bounded(1.0, ge=0)
        beta1: float = bounded(0.5, ge=0, lt=1)
        discriminator_steps: int = bounded(1, ge=1, le=1_000_000)
        discriminator_width: int = bounded(256, ge=1, le=65_536)
        discriminator_depth: int = bounded(3, ge=2, le=100)
        discriminator_dropout: float = bounded(0.0, ge=0, lt=1)
        # None follows the network's setting.
        discriminator_lr: float | None = bounded(None, gt=0)
        discriminator_weight_decay: float | None = bounded(None, ge=0)

    class Search:
        adversary_weight = Powers(10, -2, 2)
        beta1 = Choice(0.0, 0.5)
        discriminator_steps = Powers(2, 0, 3)
        discriminator_width = Powers(2, 6, 10)
        discriminator_depth = Choice(3, 4, 5)
        discriminator_dropout = Choice(0.0, 0.1, 0.5)
        discriminator_lr = Powers(10, -5, -3.5)
        discriminator_weight_decay = Powers(10, -6, -2)

    options: Options

    def setup(self) -> None:
        options = self.options
        betas = (options.beta1, 0.9)
        self.optimizer = self.adam(self.network, betas=betas)
        self.adversary = self.build_adversary().to(next(self.network.parameters()))
        own = {"lr": options.discriminator_lr, "weight_decay": options.discriminator_weight_decay}
        overrides = {name: value for name, value in own.items() if value is not None}
        self.adversary_optimizer = self.adam(self.adversary, betas=betas, **overrides)

    def build_adversary(self) -> nn.ModuleDict:
        hidden = [self.options.discriminator_width] * (self.options.discriminator_depth - 1)
        layers: list[nn.Module] = []
        for widths in pairwise([self.network.feature_size, *hidden]):
            layers += [
                nn.Linear(*widths),
                nn.Dropout(self.options.discriminator_dropout),
                nn.ReLU(),
            ]
        layers.append(nn.Linear(hidden[-1], self.task.domains))
        return nn.ModuleDict({"discriminator": nn.Sequential(*layers)})

    def domain_losses(self, features: Tensor) -> Tensor:
        per_domain = len(features) // self.task.domains
        domains = torch.arange(len(features), device=features.device) // per_domain
        return F.cross_entropy(self.adversary["discriminator"](features), domains, reduction="none")

    def domain_loss(self, features: Tensor, labels: Tensor) -> Tensor:
        return self.domain_losses(features).mean()

    def turns(self, step: int) -> list[Turn]:
        cycle = self.options.discriminator_steps + 1
        return [Turn(DISCRIMINATOR if step % cycle else NETWORK, step)]

    def update(self, phase: str, batch: Batch) -> Tensors:
        if phase == DISCRIMINATOR:
            with torch.no_grad():
                features = self.network(batch.images).features
            loss = self.domain_loss(features, batch.labels)
            return {"discriminator_loss": descend(self.adversary_optimizer, loss)}
        outputs = self.network(batch.images)
        confusion = self.options.adversary_weight * self.domain_loss(outputs.features, batch.labels)
        loss = F.cross_entropy(outputs.logits, batch.targets) - confusion
        return {"loss": descend(self.optimizer, loss)}

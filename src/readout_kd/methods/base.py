"""What every method provides. Most define only `loss`.

An update must keep its shapes fixed and never read a value back from the device: on a GPU each
phase is recorded once as a graph, and its Python doesn't run again.
"""

from dataclasses import dataclass, field
from importlib import import_module
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from readout_kd.catalog import METHODS, Part
from readout_kd.networks.backbone import Network
from readout_kd.runtime import Runtime, Tensors
from readout_kd.settings import Training

Options = TypeVar("Options")
Draws = dict[str, NDArray[Any]]

NETWORK = "network"


@dataclass(frozen=True)
class Task:
    classes: int
    domains: int
    train: Training
    runtime: Runtime


@dataclass(frozen=True)
class Batch:
    """Equally many images from each source domain, one domain after another."""

    images: Tensor
    labels: Tensor
    # The method's own draws, and `teacher_logits` if it distils.
    extras: Tensors = field(default_factory=dict)


class Turn(NamedTuple):
    """One update: its phase, and the position of its batch in a stream."""

    phase: str
    position: int
    # None is the method's main stream.
    part: Part | None = None


class Method(nn.Module, Generic[Options]):
    def __init__(self, network: Network, task: Task, options: Options) -> None:
        super().__init__()
        self.network = network
        self.task = task
        self.options = options
        self.setup()

    def setup(self) -> None:
        """Create the optimizers, and any other state, on `task.runtime.device`."""
        self.optimizer = self.adam(self.network)

    def turns(self, step: int) -> list[Turn]:
        """The updates that make up a step. This runs on the host."""
        return [Turn(NETWORK, step)]

    def draw(self, rng: np.random.Generator) -> Draws:
        """Random numbers for one update, which arrive in `batch.extras`. This runs on the host."""
        return {}

    def loss(self, batch: Batch) -> Tensor:
        raise NotImplementedError

    def update(self, phase: str, batch: Batch) -> Tensors:
        """Returns what the history should record: scalars, or a weight for each image."""
        return {"loss": descend(self.optimizer, self.loss(batch))}

    def predict(self, images: Tensor) -> Tensors:
        """What `predictions.npz` should hold for each image."""
        return {"logits": self.network(images).logits}

    def adam(self, module: nn.Module, **overrides: Any) -> torch.optim.Adam:
        settings = {"lr": self.task.train.lr, "weight_decay": self.task.train.weight_decay}
        return self.task.runtime.adam(module.parameters(), **settings | overrides)

    def by_domain(self, values: Tensor) -> Tensor:
        return values.unflatten(0, (self.task.domains, -1))


def descend(optimizer: torch.optim.Optimizer, loss: Tensor) -> Tensor:
    """One step on `loss`, with gradients for this optimizer's parameters only."""
    optimizer.zero_grad()
    loss.backward(inputs=[p for group in optimizer.param_groups for p in group["params"]])
    optimizer.step()
    return loss.detach()


def method_class(name: str) -> type[Method[Any]]:
    module, class_name = METHODS[name].code.split(":")
    return getattr(import_module(f"readout_kd.methods.{module}"), class_name)

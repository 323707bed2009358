"""What every method provides. Most define only `loss`.

A replayable method must keep its shapes fixed, change its state in place and never read a value
back from the device: on a GPU each phase is recorded once, and its Python doesn't run again.
"""

import sys
from dataclasses import dataclass, field
from functools import cache
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from readout_kd.networks.backbone import Network
from readout_kd.runtime import Runtime, Tensors
from readout_kd.spec.catalog import Part
from readout_kd.spec.entries import entry_of, is_users_file
from readout_kd.spec.settings import Training

Options = TypeVar("Options")
Draws = dict[str, NDArray[Any]]

NETWORK = "network"


@dataclass(frozen=True)
class Task:
    classes: int
    domains: int
    train: Training
    runtime: Runtime
    # Of the teacher's features, if they were stored.
    teacher_width: int | None = None


@dataclass(frozen=True)
class Batch:
    """Equally many images from each source domain, one domain after another."""

    images: Tensor
    labels: Tensor
    # The method's own draws, and `teacher_logits` and `teacher_features` if it distils.
    extras: Tensors = field(default_factory=dict)

    @property
    def targets(self) -> Tensor:
        """For a cross-entropy: the labels, or each class's share if images are mixed."""
        return self.extras.get("targets", self.labels)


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
        train = self.task.train
        groups: list[dict[str, Any]] = [{"params": list(module.parameters())}]
        if module is self.network and train.head_lr:
            head = self.network.classifier_parameters()
            body = [p for p in module.parameters() if all(p is not other for other in head)]
            groups = [{"params": body}, {"params": head, "lr": train.head_lr}]
        settings = {"lr": train.lr, "weight_decay": train.weight_decay}
        return self.task.runtime.adam(groups, **settings | overrides)

    @property
    def optimizers(self) -> list[torch.optim.Optimizer]:
        return [value for value in vars(self).values() if isinstance(value, torch.optim.Optimizer)]

    def by_domain(self, values: Tensor) -> Tensor:
        return values.unflatten(0, (self.task.domains, -1))


def descend(optimizer: torch.optim.Optimizer, loss: Tensor) -> Tensor:
    """One step on `loss`, with gradients for this optimizer's parameters only."""
    optimizer.zero_grad()
    loss.backward(inputs=[p for group in optimizer.param_groups for p in group["params"]])
    optimizer.step()
    return loss.detach()


def method_class(name: str) -> type[Method[Any]]:
    place, _, class_name = entry_of(name).code.rpartition(":")
    if not is_users_file(name):
        return getattr(import_module(f"readout_kd.methods.{place}"), class_name)
    path = Path(place).resolve()
    return getattr(_users_module(path, path.read_bytes()), class_name)


@cache
def _users_module(path: Path, source: bytes) -> ModuleType:
    """Compiled from `source`, since cached bytecode can miss an edit made within a second."""
    # Last, so that a file such as `random.py` beside it can't hide a library.
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    module = ModuleType(f"users_method_{path.stem}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    exec(compile(source, path, "exec"), vars(module))
    return module

"""What every method provides. Most define only `loss`. `docs/extending.md` is the manual.

A replayable method must keep its shapes fixed, change its state in place and never read a value
back from the device: on a GPU each phase is recorded once, and its Python doesn't run again.
"""

import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from readout_kd.errors import UserError
from readout_kd.networks.backbone import Network
from readout_kd.networks.frozen import Frozen
from readout_kd.runtime import Runtime, Tensors
from readout_kd.spec.declarations import Part
from readout_kd.spec.entries import entry_of, is_users_file
from readout_kd.spec.options import Choice, Powers, bounded, some_of
from readout_kd.spec.settings import Training

# A method's file imports all that it needs from here.
__all__ = [
    "MODULE_KEYS",
    "NETWORK",
    "STEP",
    "Batch",
    "Choice",
    "Draws",
    "Extras",
    "Frozen",
    "Loss",
    "Method",
    "Powers",
    "Task",
    "Turn",
    "Validation",
    "bounded",
    "descend",
    "method_class",
    "moving_share",
    "some_of",
    "summed",
]

Draws = dict[str, NDArray[Any]]
# One number, or terms by name, which are summed and each recorded in the history.
Loss = Tensor | Tensors

NETWORK = "network"
STEP = "training_step"
# What torch itself keeps in a module.
MODULE_KEYS = frozenset(vars(nn.Module()))


@dataclass(frozen=True)
class Task:
    classes: int
    domains: int
    train: Training
    runtime: Runtime
    # Of the teacher's features, if the method has asked for them or for the network.
    teacher_width: int | None = None
    live_teacher: Frozen | None = None

    @property
    def teacher(self) -> Frozen:
        if self.live_teacher is None:
            raise _not_asked_for("network")
        return self.live_teacher


class Extras(Tensors):
    def __missing__(self, key: str) -> Tensor:
        if key in ("teacher_logits", "teacher_features"):
            raise _not_asked_for(key.removeprefix("teacher_"))
        raise KeyError(key)


def _not_asked_for(need: str) -> UserError:
    return UserError(
        f"The method uses the teacher's {need}. List \"{need}\" in its class's `from_teacher`, "
        f'as in `from_teacher = ("{need}",)`.'
    )


@dataclass(frozen=True)
class Batch:
    """Equally many images from each source domain, one domain after another."""

    images: Tensor
    labels: Tensor
    # The method's own draws, and `teacher_logits` and `teacher_features` if it has asked for them.
    extras: Tensors = field(default_factory=Extras)

    @property
    def targets(self) -> Tensor:
        """For a cross-entropy: the labels, or each class's share if images are mixed."""
        return self.extras.get("targets", self.labels)

    @property
    def step(self) -> Tensor:
        """From 0. A tensor, since a number would be frozen into a replayed step."""
        return self.extras[STEP]


class Turn(NamedTuple):
    """One update: its phase, and the position of its batch in a stream."""

    phase: str
    position: int
    # None is the method's main stream.
    part: Part | None = None


class Validation(NamedTuple):
    """Scores on the source domains, each of which counts equally."""

    steps_done: int
    # In percent.
    accuracy: float
    # The cross-entropy.
    loss: float


class Method(nn.Module):
    # `spec/declarations.py` reads these from a class's source, with its nested classes `Options`,
    # `Search` and `Train`.
    title: ClassVar[str]
    min_sources: ClassVar[int]
    trains_on: ClassVar[Part]
    from_teacher: ClassVar[tuple[str, ...]]
    uses_stages: ClassVar[bool]
    step_cost: ClassVar[float]
    replayable: ClassVar[bool]

    options: Any

    def __init__(self, network: Network, task: Task, options: Any) -> None:
        super().__init__()
        self.network = network
        self.task = task
        self.options = options
        self.setup()
        self.to(task.runtime.device)
        self._adopt_new_parameters()

    def setup(self) -> None:
        """Create the optimizers, and any other state."""
        self.optimizer = self.adam(self.network)

    def turns(self, step: int) -> list[Turn]:
        """The updates that make up a step. This runs on the host."""
        return [Turn(NETWORK, step)]

    def draw(self, rng: np.random.Generator) -> Draws:
        """Random numbers for one update, which arrive in `batch.extras`. This runs on the host."""
        return {}

    def loss(self, batch: Batch) -> Loss:
        raise NotImplementedError

    def update(self, phase: str, batch: Batch) -> Tensors:
        """Returns what the history should record: scalars, or a weight for each image."""
        loss, terms = summed(self.loss(batch))
        return {"loss": descend(self.optimizer, loss), **terms}

    def predict(self, images: Tensor) -> Tensors:
        """What `predictions.npz` should hold for each image."""
        return {"logits": self.network(images).logits}

    # The hooks from here to `final_weights` run on the host, outside any replayed step.

    def rate_factor(self, step: int) -> float:
        """Multiplies every learning rate at this step, on top of `train.schedule`."""
        return 1

    def after_step(self, steps_done: int) -> None:
        pass

    def average_share(self, steps_done: int) -> float | None:
        """The latest weights' share in the average that is validated. None, if there is none."""
        train = self.task.train
        return moving_share(steps_done, train.average * train.steps) if train.average else None

    def validates_after(self, steps_done: int) -> bool:
        """The last step is validated in any case."""
        return steps_done % self.task.train.eval_every == 0

    def after_validation(self, validation: Validation) -> None:
        pass

    def checkpoint_score(self, validation: Validation) -> float:
        """The checkpoint with the highest score is kept, and of equals the earliest."""
        return validation.accuracy

    def final_weights(self) -> Tensors | None:
        """Parameters of the network by name, to keep in place of a validated checkpoint."""
        return None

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
        found = (own for _, own in self.held_values() if isinstance(own, torch.optim.Optimizer))
        return list(dict.fromkeys(found))

    def by_domain(self, values: Tensor) -> Tensor:
        return values.unflatten(0, (self.task.domains, -1))

    def held_values(self) -> Iterator[tuple[str, Any]]:
        """Its attributes by name, with lists, tuples and dicts opened."""
        pending = [item for item in vars(self).items() if item[0] not in MODULE_KEYS]
        for name, value in pending:
            if isinstance(value, list | tuple | dict):
                items = value.items() if isinstance(value, dict) else enumerate(value)
                pending += [(f"{name}[{key!r}]", item) for key, item in items]
            else:
                yield name, value

    def unoptimized(self, named: Iterator[tuple[str, Tensor]]) -> dict[str, Tensor]:
        """Those of these tensors that could train, but that no optimizer has."""
        groups = (group for optimizer in self.optimizers for group in optimizer.param_groups)
        covered = {id(parameter) for group in groups for parameter in group["params"]}
        return {name: p for name, p in named if p.requires_grad and id(p) not in covered}

    def _adopt_new_parameters(self) -> None:
        """They start from scratch, as the classifier does, so they train at its rate."""
        known = {id(parameter) for parameter in self.network.parameters()}
        new = [p for p in self.unoptimized(self.named_parameters()).values() if id(p) not in known]
        if new and isinstance(getattr(self, "optimizer", None), torch.optim.Optimizer):
            train = self.task.train
            self.optimizer.add_param_group({"params": new, "lr": train.head_lr or train.lr})


def moving_share(steps_done: int, span: float) -> float:
    """A plain mean until it spans enough steps, so that the starting weights leave no trace."""
    return 1 / min(steps_done, max(1.0, span))


def summed(loss: Loss) -> tuple[Tensor, Tensors]:
    """The whole loss, and its terms as the history names them."""
    if isinstance(loss, Tensor):
        return loss, {}
    for name, term in loss.items():
        _require_gradient(term, f"The loss term `{name}`")
    first, *others = loss.values()
    return sum(others, first), {f"{name}_loss": term.detach() for name, term in loss.items()}


def descend(optimizer: torch.optim.Optimizer, loss: Tensor) -> Tensor:
    """One step on `loss`, with gradients for this optimizer's parameters only."""
    _require_gradient(loss, "The loss")
    optimizer.zero_grad()
    groups = optimizer.param_groups
    loss.backward(inputs=[p for group in groups for p in group["params"] if p.requires_grad])
    optimizer.step()
    return loss.detach()


def _require_gradient(loss: Tensor, subject: str) -> None:
    if not (isinstance(loss, Tensor) and loss.requires_grad):
        raise UserError(
            f"{subject} has no gradient, so it can't train anything. If it is computed from "
            "`outputs.stages`, which are detached, use `outputs.maps`."
        )


def method_class(name: str) -> type[Method]:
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

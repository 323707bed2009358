"""Training on each path that this machine would take, beside plain PyTorch in fp32."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from safetensors.torch import save_file
from torch import Tensor, nn

from readout_kd.batches.augment import training_images
from readout_kd.batches.feed import Feed
from readout_kd.batches.store import ImageStore
from readout_kd.batches.stream import Stream
from readout_kd.doctor.made_up import FOLD, made_up_store
from readout_kd.doctor.timing import ENOUGH_STEPS, seconds_each
from readout_kd.networks.creation import create_model
from readout_kd.runtime import Runtime, Tensors
from readout_kd.spec.entries import entry_of
from readout_kd.spec.settings import RANDOM, RunSpec, Training
from readout_kd.train.loop import run_steps
from readout_kd.train.run import build_method

MODEL, SOURCES = "resnet18.tv_in1k", 3
# Enough for a captured step to be replayed on several new batches.
COMPARED_STEPS = 8
# Low enough that rounding errors don't grow from step to step.
LEARNING_RATE = 5e-6
# Adam scales up the smallest gradients, so bf16's rounding alone changes an update by about a
# fifth. A gradient that is wrong or missing changes it by all of its length, or more.
MAX_LOSS_ERROR, MAX_UPDATE_ERROR = 0.02, 0.6


class Trained(NamedTuple):
    losses: Tensor
    # How far each parameter moved.
    updates: Tensors


@dataclass(frozen=True)
class Outcome:
    runtime: Runtime
    step_seconds: float
    peak_bytes: int
    # Relative to plain PyTorch's: the largest over the steps, and over the parameters.
    loss_error: float
    update_error: float

    @property
    def agrees(self) -> bool:
        return self.loss_error <= MAX_LOSS_ERROR and self.update_error <= MAX_UPDATE_ERROR


def check_spec(on_gpu: bool) -> RunSpec:
    """The paper's student and batch, or on a CPU those of `pacs-quick`."""
    size, batch = (224, 32) if on_gpu else (96, 12)
    train = Training(steps=ENOUGH_STEPS, batch_per_domain=batch, lr=LEARNING_RATE)
    options = entry_of("erm").options()
    return RunSpec(FOLD, "student", "erm", "erm", options, MODEL, RANDOM, size, train)


def paths_up_to(fastest: Runtime) -> list[Runtime]:
    """Short jobs aren't compiled, and not every method is captured."""
    return [
        replace(fastest, compiled=compiled, captured=captured)
        for compiled in sorted({False, fastest.compiled})
        for captured in sorted({False, fastest.captured})
    ]


def path_name(runtime: Runtime) -> str:
    used = [name for name in ("compiled", "captured") if getattr(runtime, name)]
    return f"{'bf16' if runtime.bf16 else 'fp32'}, {' and '.join(used) or 'eager'}"


class PathCheck:
    def __init__(self, spec: RunSpec, folder: Path) -> None:
        self.spec = spec
        self.store: ImageStore = made_up_store(folder, SOURCES, spec.image_size)
        self.weights = folder / "weights.safetensors"
        self._reference: Trained | None = None
        torch.manual_seed(0)
        model = create_model(spec.model, len(self.store.classes), spec.input_size)
        for norm in (module for module in model.modules() if isinstance(module, nn.BatchNorm2d)):
            # A new ResNet's branches are scaled by zero, which would hide their gradients.
            nn.init.uniform_(norm.weight, 0.5, 1.5)
            nn.init.normal_(norm.bias, std=0.1)
        save_file(model.state_dict(), self.weights)

    def __call__(self, runtime: Runtime) -> Outcome:
        found, step_seconds, peak_bytes = self._train_ours(runtime)
        self._reference = plain = self._reference or self._train_plainly()
        errors = [(found.updates[name] - u).norm() / u.norm() for name, u in plain.updates.items()]
        return Outcome(
            runtime,
            step_seconds,
            peak_bytes,
            loss_error=float((found.losses - plain.losses).abs().max() / plain.losses.max()),
            update_error=float(torch.stack(errors).max()),
        )

    def _train_ours(self, runtime: Runtime) -> tuple[Trained, float, int]:
        runtime.reset_peak_memory()
        method = build_method(self.spec, self.store, self.weights, runtime)
        steps = run_steps(method, Feed(self.store, runtime), self.spec.stream)
        trained = _follow(method.network.model, (reports[0]["loss"] for reports in steps))
        return trained, seconds_each(steps, runtime), runtime.peak_memory()

    def _train_plainly(self) -> Trained:
        """timm's own model and torch's own Adam, on the same batches."""
        spec, runtime = self.spec, Runtime.plain()
        torch.manual_seed(spec.fold.seed)
        model = create_model(spec.model, len(self.store.classes), spec.input_size, self.weights)
        model.to(runtime.device).eval()  # Which freezes BatchNorm.
        optimizer = torch.optim.Adam(model.parameters(), spec.train.lr)
        mean, std = (
            torch.tensor(model.pretrained_cfg[name], device=runtime.device).view(3, 1, 1)
            for name in ("mean", "std")
        )

        def losses() -> Iterator[Tensor]:
            stream = Stream(self.store, spec.stream)
            for batch in Feed(self.store, runtime)(stream[step] for step in range(COMPARED_STEPS)):
                logits = model((training_images(batch) - mean) / std)
                loss = F.cross_entropy(logits, batch["labels"])
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
                yield loss.detach()

        return _follow(model, losses())


def _follow(model: Any, losses: Iterator[Tensor]) -> Trained:
    def parameters() -> Tensors:
        return {name: value.detach().cpu().clone() for name, value in model.named_parameters()}

    before = parameters()
    found = torch.stack(list(islice(losses, COMPARED_STEPS))).cpu()
    return Trained(found, {name: value - before[name] for name, value in parameters().items()})

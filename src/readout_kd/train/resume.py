"""A run's saved state, from which a killed job goes on as if it had never stopped."""

import pickle
import time
import zipfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from readout_kd.methods.base import Method
from readout_kd.runtime import Tensors
from readout_kd.train.history import History
from readout_kd.util.files import atomic
from readout_kd.util.progress import log
from readout_kd.util.time_limit import last_save_is_due, note_saved_progress

FORMAT = 2
# Saves are spaced so as to take this share of the time, on a fast disk or a slow one.
SHARE_OF_TIME = 0.015
MIN_SECONDS_BETWEEN_SAVES = 2.0
# Until the first save has been timed.
ASSUMED_BYTES_PER_SECOND = 400e6


@dataclass
class State:
    """All of a run's progress that isn't in the method."""

    step: int = 0
    best_step: int = 0
    best_accuracy: float = -1.0
    best_weights: Tensors = field(default_factory=dict)
    averaged_weights: Tensors = field(default_factory=dict)
    # Spent by earlier attempts.
    seconds: float = 0.0
    history: History = field(default_factory=History)


class SavedState:
    def __init__(self, folder: Path, identity: str, method: Method[Any]) -> None:
        """`identity` is a digest of the run's settings and inputs."""
        self.path = folder / f".resume-{FORMAT}-{identity}.pt"
        self.method = method
        self.started = self.saved = time.monotonic()
        self.seconds_saving = 0.0
        # Weights, Adam's two moments, and the best weights.
        size = 4 * sum(parameter.nbytes for parameter in method.parameters())
        self.cost = size / ASSUMED_BYTES_PER_SECOND

    def load(self) -> State:
        """Call this before the first step: it replaces tensors that a captured graph would hold."""
        if not self.path.exists():
            return State()
        try:
            with zipfile.ZipFile(self.path) as archive:  # torch.load skips the checksums.
                if archive.testzip():
                    raise zipfile.BadZipFile("a checksum is wrong")
            saved = torch.load(self.path, map_location="cpu", weights_only=True)
        except (
            zipfile.BadZipFile,
            pickle.UnpicklingError,
            RuntimeError,
            OSError,
            ValueError,
            EOFError,
        ) as error:
            log.warning("%s is damaged (%s), so this run starts again.", self.path, error)
            return State()
        self.method.load_state_dict(saved["method"])
        _restore_attributes(self.method, saved["attributes"])
        for optimizer, moments in zip(self.method.optimizers, saved["optimizers"], strict=True):
            # The groups are this machine's own: they say whether Adam can be captured.
            optimizer.load_state_dict(optimizer.state_dict() | {"state": moments})
        self.method.task.runtime.set_random_state(saved["random"])
        state = State(**saved["state"] | {"history": History(**saved["state"]["history"])})
        log.info("Resuming after step %d.", state.step)
        return state

    @property
    def is_due(self) -> bool:
        interval = max(MIN_SECONDS_BETWEEN_SAVES, self.cost / SHARE_OF_TIME)
        return time.monotonic() - self.saved >= interval or last_save_is_due(self.saved, self.cost)

    def save(self, state: State) -> None:
        """The history must have been collected."""
        began = time.monotonic()
        progress = {"seconds": state.seconds + began - self.started, "history": vars(state.history)}
        saved = {
            "method": self.method.state_dict(),
            "attributes": _plain_attributes(self.method),
            "optimizers": [optimizer.state_dict()["state"] for optimizer in self.method.optimizers],
            "random": self.method.task.runtime.random_state(),
            "state": vars(state) | progress,
        }
        try:
            with atomic(self.path) as draft:
                torch.save(saved, draft)
        except (OSError, RuntimeError) as error:
            log.warning("The state couldn't be saved, and training goes on: %s", error)
        else:
            note_saved_progress()
        self.saved = time.monotonic()
        self.cost = self.saved - began
        self.seconds_saving += self.cost


def _plain_attributes(method: Method[Any]) -> dict[str, Any]:
    """Counters and running values that a user's method keeps outside its buffers."""
    return {
        name: value.detach() if torch.is_tensor(value) else value
        for name, value in vars(method).items()
        if type(value) in (bool, int, float, torch.Tensor)
    }


def _restore_attributes(method: Method[Any], attributes: dict[str, Any]) -> None:
    for name, value in attributes.items():
        own = getattr(method, name, None)
        if torch.is_tensor(own) and own.requires_grad:
            own.detach().copy_(value)  # An optimizer may hold this very tensor.
        elif torch.is_tensor(value):
            setattr(method, name, value.to(getattr(own, "device", method.task.runtime.device)))
        else:
            setattr(method, name, value)


def remove_saved_states(folder: Path) -> None:
    """Those of other settings too."""
    for path in folder.glob(".resume-*"):
        path.unlink()

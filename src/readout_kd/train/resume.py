"""A run's saved state, from which a killed job goes on as if it had never stopped."""

import pickle
import time
import zipfile
from dataclasses import dataclass, field
from pathlib import Path

import torch

from readout_kd.methods.base import Method
from readout_kd.runtime import Tensors
from readout_kd.train import method_state
from readout_kd.train.history import History
from readout_kd.util.files import atomic
from readout_kd.util.progress import log
from readout_kd.util.time_limit import last_save_is_due, note_saved_progress

FORMAT = 3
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
    best_score: float = 0.0
    best_weights: Tensors = field(default_factory=dict)
    averaged_weights: Tensors = field(default_factory=dict)
    steady_weights: Tensors = field(default_factory=dict)
    # Of the network's first weights, until they have been seen to change.
    first_norms: list[float] = field(default_factory=list)
    # Spent by earlier attempts.
    seconds: float = 0.0
    history: History = field(default_factory=History)


class SavedState:
    def __init__(self, folder: Path, identity: str, method: Method) -> None:
        """`identity` is a digest of the run's settings and inputs."""
        self.path = folder / f".resume-{FORMAT}-{identity}.pt"
        self.method = method
        self.started = self.saved = time.monotonic()
        self.seconds_saving = 0.0
        # Weights, Adam's two moments, the best weights and the steady ones.
        size = 5 * sum(parameter.nbytes for parameter in method.parameters())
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
        try:
            method_state.restore(self.method, saved["method"])
        except method_state.NotRestorable as error:
            log.warning(
                "This run starts again, since `self.%s` isn't as `setup` makes it, and can't be "
                "saved. Make it in `setup`, and give it `state_dict` and `load_state_dict`.",
                error,
            )
            return State()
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
            "method": method_state.pack(self.method),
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


def remove_saved_states(folder: Path) -> None:
    """Those of other settings too."""
    for path in folder.glob(".resume-*"):
        path.unlink()

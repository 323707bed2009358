"""What the updates report, summarised once for each interval between validations."""

import csv
from collections import defaultdict
from pathlib import Path

import numpy as np
import torch

from readout_kd.artifacts import atomic
from readout_kd.data.stream import Arrays
from readout_kd.errors import Diverged
from readout_kd.runtime import Tensors

WEIGHT_BINS = 100


class History:
    def __init__(self) -> None:
        self.rows: list[dict[str, float]] = []
        self.weight_histograms: list[np.typing.NDArray[np.int64]] = []
        self._on_device: dict[str, list[torch.Tensor]] = defaultdict(list)
        self._interval: dict[str, list[torch.Tensor]] = defaultdict(list)

    def add(self, reported: Tensors) -> None:
        for name, value in reported.items():
            self._on_device[name].append(value)

    def collect(self, step: int) -> None:
        """Read back what was added. This waits for the device, so it isn't for every step."""
        for name, values in self._on_device.items():
            self._interval[name].append(torch.stack(values).cpu().double())
            if not self._interval[name][-1].isfinite().all():
                raise Diverged(
                    f"its {name.replace('_', ' ')} became NaN or infinite by step {step}"
                )
        self._on_device.clear()

    def close_interval(self, step: int, val_acc: float) -> None:
        values = {name: torch.cat(parts).numpy() for name, parts in self._interval.items()}
        self._interval.clear()
        row = {"step": step, "val_acc": val_acc} | {n: v.mean() for n, v in values.items()}
        weights = values.get("weight", np.empty(0))
        if weights.size:
            row["weight_std"] = weights.std()
        self.weight_histograms.append(np.histogram(weights, WEIGHT_BINS, (0, 1))[0])
        self.rows.append(row)

    def arrays(self) -> Arrays:
        """A histogram over [0, 1] of the distillation weights, for each row of the history."""
        counts = np.array(self.weight_histograms)
        return {"weight_histograms": counts} if counts.any() else {}

    def write(self, path: Path) -> None:
        columns = dict.fromkeys(["step", "val_acc", *(name for row in self.rows for name in row)])
        with atomic(path) as draft, draft.open("w", newline="") as file:
            writer = csv.DictWriter(file, columns, lineterminator="\n")
            writer.writeheader()
            writer.writerows({n: f"{v:.8g}" for n, v in row.items()} for row in self.rows)

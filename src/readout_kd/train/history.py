"""What the updates report, summarised once for each interval between validations."""

import csv
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from readout_kd.batches.stream import Arrays
from readout_kd.errors import Diverged, UserError
from readout_kd.methods.base import Validation
from readout_kd.runtime import Tensors
from readout_kd.util.files import atomic

WEIGHT_BINS = 100


@dataclass
class History:
    rows: list[dict[str, float]] = field(default_factory=list)
    # Of the distillation weights over [0, 1], one for each row.
    weight_histograms: list[list[int]] = field(default_factory=list)
    # The open interval's values, on the host.
    interval: dict[str, list[Tensor]] = field(default_factory=dict)
    on_device: list[Tensors] = field(default_factory=list)

    def add(self, reports: list[Tensors]) -> None:
        self.on_device += reports

    def collect(self, step: int) -> None:
        """Read back what was added. This waits for the device, so it isn't for every step."""
        by_name = defaultdict(list)
        for reported in self.on_device:
            for name, value in reported.items():
                by_name[name].append(value)
        self.on_device.clear()
        for name, values in by_name.items():
            collected = torch.stack(values).cpu().double()
            if not collected.isfinite().all():
                raise Diverged(
                    f"its {name.replace('_', ' ')} became NaN or infinite by step {step}"
                )
            self.interval.setdefault(name, []).append(collected)

    def close_interval(self, scores: Validation) -> dict[str, float]:
        """Returns the interval's row."""
        values = {name: torch.cat(parts).numpy() for name, parts in self.interval.items()}
        self.interval.clear()
        row = {"step": scores.steps_done, "val_acc": scores.accuracy, "val_loss": scores.loss}
        if taken := row.keys() & values.keys():
            raise UserError(f"The method reports `{min(taken)}`, but that name is taken.")
        row |= {name: float(own.mean()) for name, own in values.items()}
        weights = values.get("weight", np.empty(0))
        if weights.size:
            row["weight_std"] = float(weights.std())
        self.weight_histograms.append(np.histogram(weights, WEIGHT_BINS, (0, 1))[0].tolist())
        self.rows.append(row)
        return row

    def arrays(self) -> Arrays:
        counts = np.array(self.weight_histograms)
        return {"weight_histograms": counts} if counts.any() else {}

    def write(self, path: Path) -> None:
        columns = dict.fromkeys(["step", "val_acc", *(name for row in self.rows for name in row)])
        with atomic(path) as draft, draft.open("w", newline="") as file:
            writer = csv.DictWriter(file, columns, lineterminator="\n")
            writer.writeheader()
            writer.writerows({n: f"{v:.8g}" for n, v in row.items()} for row in self.rows)

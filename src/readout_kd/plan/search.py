"""DomainBed's random hyperparameter search. Trial 0 is always the config's own settings."""

from dataclasses import fields
from typing import Any

import numpy as np

from readout_kd.spec.declarations import as_type
from readout_kd.spec.entries import entry_of
from readout_kd.spec.options import Choice, Powers
from readout_kd.spec.settings import Fold
from readout_kd.util.files import digest

# Where each method's draws start in the trial's random numbers. Stored runs depend on these.
NUMBERS_SKIPPED = {"dann": 1, "cdann": 1, "groupdro": 7, "mixup": 8, "mldg": 9}


def draw_trial(fold: Fold, method: str, trial: int) -> tuple[dict[str, Any], dict[str, Any]]:
    """Overrides of `train`, and of the method's options.

    All methods of a trial get the same `train`, so they stay paired and share teacher outputs.
    """
    if trial == 0:
        return {}, {}
    rng = np.random.default_rng(int(digest([fold.dataset, fold.seed, trial]), 16))
    train = {
        "lr": Powers(10, -5, -3.5).draw(rng),
        "batch_per_domain": int(Powers(2, 3, 5.5).draw(rng)),
        "weight_decay": Powers(10, -6, -2).draw(rng),
        "dropout": Choice(0.0, 0.1, 0.5).draw(rng),
    }
    rng.uniform(size=NUMBERS_SKIPPED.get(method, 0))
    entry = entry_of(method)
    types = {option.name: option.type for option in fields(entry.options)}
    return train, {name: as_type(own.draw(rng), types[name]) for name, own in entry.search.items()}

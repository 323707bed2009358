"""DomainBed's random hyperparameter search. Trial 0 is always the config's own settings."""

from typing import Any

import numpy as np

from readout_kd.spec.settings import Fold
from readout_kd.util.files import digest


def draw_trial(fold: Fold, method: str, trial: int) -> tuple[dict[str, Any], dict[str, Any]]:
    """Overrides of `train`, and of the method's options.

    All methods of a trial get the same `train`, so they stay paired and share teacher outputs.
    """
    if trial == 0:
        return {}, {}
    rng = np.random.default_rng(int(digest([fold.dataset, fold.seed, trial]), 16))

    def power(base: int, low: float, high: float) -> float:
        # Rounded, so that another machine's last digit doesn't make it another setting.
        return float(f"{base ** rng.uniform(low, high):.6g}")

    def choice(*values: float) -> float:
        return values[rng.integers(len(values))]

    train = {
        "lr": power(10, -5, -3.5),
        "batch_per_domain": int(power(2, 3, 5.5)),
        "weight_decay": power(10, -6, -2),
        "dropout": choice(0.0, 0.1, 0.5),
    }
    alignment = {"gamma": power(10, -1, 1)}
    adversary = {
        "adversary_weight": power(10, -2, 2),
        "beta1": choice(0.0, 0.5),
        "discriminator_steps": int(power(2, 0, 3)),
        "discriminator_width": int(power(2, 6, 10)),
        "discriminator_depth": choice(3, 4, 5),
        "discriminator_dropout": choice(0.0, 0.1, 0.5),
        "discriminator_lr": power(10, -5, -3.5),
        "discriminator_weight_decay": power(10, -6, -2),
    }
    options = {
        "groupdro": {"eta": power(10, -3, -1)},
        "mixup": {"alpha": power(10, -1, 1)},
        "mldg": {"beta": power(10, -1, 1)},
        "coral": alignment,
        "mmd": alignment,
        "dann": adversary,
        "cdann": adversary,
    }
    return train, options.get(method, {})

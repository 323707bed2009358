"""The numerics versions: which runs each release computes differently from the one before.

Add one whenever a change moves a reference loss in `tests/test_numerics.py`.
"""

from collections.abc import Callable

from readout_kd.spec.entries import entry_of
from readout_kd.spec.settings import RunSpec

FIRST = 1


def _has_dropout(spec: RunSpec) -> bool:
    """Logits and features now come from one pass of the head, so one dropout mask is drawn."""
    by_default = spec.model.startswith(("ghostnet", "repghost", "rexnet", "legacy_se"))
    return spec.train.dropout > 0 or by_default


def _looks_ahead_at_other_rates(spec: RunSpec) -> bool:
    """MLDG's look-ahead now follows the schedule and the classifier's own rate."""
    train = spec.train
    varied = train.schedule != "constant" or train.warm_up or train.head_lr not in (None, train.lr)
    return bool(varied) and "MLDG" in entry_of(spec.method).classes


CHANGES: dict[int, Callable[[RunSpec], bool]] = {2: _has_dropout, 3: _looks_ahead_at_other_rates}


def numerics_version(spec: RunSpec) -> int:
    """That of the last change to this run's numbers."""
    return max((version for version, affects in CHANGES.items() if affects(spec)), default=FIRST)

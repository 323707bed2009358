"""The numerics versions: which runs each release computes differently from the one before.

Add one whenever a change moves a reference loss in `tests/test_numerics.py`.
"""

import ast
import re
from collections.abc import Callable
from functools import cache
from pathlib import Path

from readout_kd.runs.imports import syntax_tree
from readout_kd.spec.entries import entry_of, is_users_file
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


def _left_a_module_untrained(spec: RunSpec) -> bool:
    """What a user's `setup` adds now trains, even if the file gives it to no optimizer."""
    if not is_users_file(spec.method):
        return False
    words = _words_in(Path(spec.method))
    adds = "setup" in words and words & {"nn", "Parameter", "deepcopy"}
    return bool(adds) and not words & {"adam", "Adam", "add_param_group", "requires_grad_"}


@cache
def _words_in(path: Path) -> set[str]:
    return set(re.findall(r"\w+", ast.unparse(syntax_tree(path))))


CHANGES: dict[int, Callable[[RunSpec], bool]] = {
    2: _has_dropout,
    3: _looks_ahead_at_other_rates,
    4: _left_a_module_untrained,
}


def numerics_version(spec: RunSpec) -> int:
    """That of the last change to this run's numbers."""
    return max((version for version, affects in CHANGES.items() if affects(spec)), default=FIRST)

"""A method's entry by its name: a built-in one, or one read from a user's Python file."""

import ast
from dataclasses import replace
from functools import cache
from pathlib import Path

from readout_kd.errors import UserError
from readout_kd.spec.catalog import BEST_DG, CLASSES, METHODS
from readout_kd.spec.declarations import Entry, base_names, classes_in, read_entry
from readout_kd.spec.frozen import FROZEN
from readout_kd.spec.options import Strict


def is_users_file(method: str) -> bool:
    return method.endswith(".py")


def entry_of(method: str) -> Entry:
    if not is_users_file(method):
        return FROZEN.get(method) or METHODS[method]
    try:
        return _users_entry(method, Path(method).read_bytes())
    except OSError as error:
        raise UserError(f"{Path(method).absolute()} can't be read: {error.strerror}.") from error
    except SyntaxError as error:
        raise UserError(f"{method}, line {error.lineno}: {error.msg}.") from error


def needs_teacher(method: str) -> bool:
    return method == BEST_DG or entry_of(method).distils


def teacher_needs(method: str, options: Strict) -> frozenset[str]:
    """Which of a teacher's stored `logits`, stored `features` and live `network` a run needs."""
    entry = entry_of(method)
    matches = "Distiller" in entry.classes and vars(options)["feature_weight"] > 0
    return frozenset([*entry.from_teacher, *(["features"] if matches else [])])


def takes_unlabelled(method: str) -> bool:
    return "PseudoLabel" in entry_of(method).classes


def has_forecaster(method: str) -> bool:
    return "ForecastKD" in entry_of(method).classes


@cache
def _users_entry(path: str, source: bytes) -> Entry:
    found = [
        (node, CLASSES[name])
        for node in classes_in(ast.parse(source))
        for name in base_names(node)
        if name in CLASSES
    ]
    if len(found) != 1:
        raise UserError(
            f"{path} has {len(found)} classes that extend one of {', '.join(CLASSES)}. "
            "It needs exactly one."
        )
    ((node, base),) = found
    extends = next((name for name, entry in METHODS.items() if entry is base), None)
    return replace(read_entry(path, node, base), extends=extends)

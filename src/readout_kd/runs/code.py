"""The code behind a result: a numerics version if it is as shipped, and a digest of any edits.

`lock.json` holds the digest of each shipped module, and `make lock` renews it. So an upgrade leaves
no module looking edited, and retrains only the runs that `versions.py` names.
"""

import ast
import json
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from readout_kd.runs.imports import PACKAGE, imported_files, syntax_tree
from readout_kd.spec.entries import entry_of, is_users_file
from readout_kd.spec.frozen import FROZEN, FROZEN_RUN
from readout_kd.util.files import digest

LOCK = Path(__file__).with_name("lock.json")

TRAINING = "readout_kd.train.run"
TEACHER_OUTPUTS = "readout_kd.train.teacher_outputs"
PREPARATION = "readout_kd.datasets.prepare"
DIGITS = "readout_kd.datasets.digits"


def module_digests(roots: Iterable[str], method: str | None = None) -> dict[str, str]:
    files = imported_files(roots) | (method_files(method) if method else {})
    return {name: _file_digest(path) for name, path in files.items()}


@cache
def edits(*roots: str, method: str | None = None) -> dict[str, str]:
    """The digests of those modules that aren't as shipped, users' own included."""
    shipped, found = json.loads(LOCK.read_bytes()), module_digests(roots, method)
    return {name: own for name, own in found.items() if shipped.get(name) != own}


def method_edits(method: str) -> dict[str, str]:
    if method in FROZEN:
        return edits(FROZEN_RUN)
    roots = [TRAINING, *[TEACHER_OUTPUTS] * entry_of(method).distils]
    return edits(*roots, method=method)


@cache
def method_files(method: str) -> dict[str, Path]:
    if is_users_file(method):
        return imported_files([], Path(method))
    return imported_files([f"{PACKAGE.name}.methods.{entry_of(method).code.partition(':')[0]}"])


def users_helpers(method: str) -> list[str]:
    """The user's own modules that a method's file imports."""
    _, *imported = method_files(method)
    return [name for name in imported if name.partition(".")[0] != PACKAGE.name]


def preparation_roots(dataset: str) -> tuple[str, ...]:
    return (PREPARATION, DIGITS) if dataset == "digits" else (PREPARATION,)


def preparation_edits(dataset: str) -> str:
    """Empty if the dataset is read by the code as shipped."""
    edited = edits(*preparation_roots(dataset))
    return digest(edited) if edited else ""


@cache
def _file_digest(path: Path) -> str:
    return digest(essence(syntax_tree(path)))


def essence(node: object, wording: bool = False, in_message: bool = False) -> object:
    """A syntax tree as plain data, without docstrings or, unless asked, the `wording` of messages.

    Empty fields go too, since they vary with Python's version.
    """
    if isinstance(node, list):
        kept = (item for item in node if not _is_docstring(item))
        return [essence(item, wording, in_message) for item in kept]
    if not isinstance(node, ast.AST):
        return repr(node)
    if in_message and isinstance(node, ast.Constant) and isinstance(node.value, str):
        return "text"
    in_message = in_message or (not wording and _is_message(node))
    filled = [(name, value) for name, value in ast.iter_fields(node) if value not in (None, [])]
    return [type(node).__name__, {n: essence(value, wording, in_message) for n, value in filled}]


def _is_docstring(node: object) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def _is_message(node: ast.AST) -> bool:
    match node:
        case ast.Raise() | ast.Expr(ast.Call(ast.Attribute(ast.Name("log")))):
            return True
    return False

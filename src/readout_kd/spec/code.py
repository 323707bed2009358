"""Digests of the code behind a result. Comments, docstrings and formatting don't count."""

import ast
from functools import cache
from pathlib import Path

from readout_kd.spec.entries import entry_of, is_users_file
from readout_kd.util.files import digest

PACKAGE = Path(__file__).parent.parent

DECODING = ("datasets.decode", "datasets.layout", "datasets.prepare")
# What any run's numbers depend on: these modules, and all that are in these packages.
TRAINING = (
    *(
        "datasets.decode",
        "batches.splits",
        "batches.store",
        "batches.views",
        "batches.augment",
        "batches.stream",
    ),
    *("batches.feed", "batches.teacher_cache", "methods.base"),
    *(
        "networks.backbone",
        "networks.speed.folding",
        "networks.speed.small_maps",
        "networks.speed.slow_kernels",
    ),
    "networks.weights",
    *(
        f"{p.parent.name}.{p.stem}"
        for name in ("train", "runtime")
        for p in PACKAGE.glob(f"{name}/[a-z]*.py")
    ),
)
# Imports from these are followed, so that a method's digest covers what it builds on.
FOLLOWED = ("readout_kd.methods.", "readout_kd.networks.")


def modules_digest(modules: tuple[str, ...]) -> str:
    return digest({module: _module_digest(module) for module in modules})


@cache
def method_digest(method: str) -> str:
    own = entry_of(method).code.rpartition(":")[0]
    start = method if is_users_file(method) else f"methods.{own}"
    modules = (*TRAINING, *(_with_imports(start) if own else ()))
    return digest([modules_digest(modules), entry_of(method).code, entry_of(method).part])


def _with_imports(module: str) -> set[str]:
    found = {module}
    for node in ast.walk(_parse(module)):
        if isinstance(node, ast.ImportFrom) and node.module and node.module.startswith(FOLLOWED):
            found |= _with_imports(node.module.removeprefix("readout_kd."))
    return found


@cache
def _parse(module: str) -> ast.Module:
    path = Path(module) if is_users_file(module) else PACKAGE / f"{module.replace('.', '/')}.py"
    return ast.parse(path.read_bytes())


@cache
def _module_digest(module: str) -> str:
    return digest(_essence(_parse(module)))


def _essence(node: object) -> object:
    """The syntax tree as plain data. Empty fields go, since they vary with Python's version."""
    if isinstance(node, list):
        return [_essence(item) for item in node if not _is_docstring(item)]
    if not isinstance(node, ast.AST):
        return repr(node)
    filled = [(name, value) for name, value in ast.iter_fields(node) if value not in (None, [])]
    return [type(node).__name__, {name: _essence(value) for name, value in filled}]


def _is_docstring(node: object) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)

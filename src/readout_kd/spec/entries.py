"""A method's entry by its name: a built-in one, or one read from a user's Python file.

The file is parsed and not run, so that planning and reports still need no torch.
"""

import ast
from dataclasses import make_dataclass, replace
from functools import cache
from pathlib import Path

from readout_kd.errors import UserError
from readout_kd.spec.catalog import BEST_DG, METHODS, Entry, ForecastOptions, Strict

# A user's method has the settings and needs of the class that it extends.
BASES = {
    "Method": METHODS["erm"],
    "PairedMethod": replace(METHODS["erm"], min_sources=2),
    "Alignment": METHODS["coral"],
    **{entry.code.partition(":")[2]: entry for entry in METHODS.values() if entry.code},
}
SETTING_TYPES = {"float": (float, int), "int": (int,), "bool": (bool,), "str": (str,)}


def is_users_file(method: str) -> bool:
    return method.endswith(".py")


def entry_of(method: str) -> Entry:
    if not is_users_file(method):
        return METHODS[method]
    try:
        return _read_entry(method, Path(method).read_bytes())
    except OSError as error:
        raise UserError(f"{Path(method).absolute()} can't be read: {error.strerror}.") from error
    except SyntaxError as error:
        raise UserError(f"{method}, line {error.lineno}: {error.msg}.") from error


def needs_teacher(method: str) -> bool:
    return method == BEST_DG or entry_of(method).distils


def has_forecaster(method: str) -> bool:
    return issubclass(entry_of(method).options, ForecastOptions)


@cache
def _read_entry(path: str, source: bytes) -> Entry:
    found = [
        (node, BASES[name])
        for node in _classes(ast.parse(source))
        for base in node.bases
        if (name := ast.unparse(base).partition("[")[0].rpartition(".")[2]) in BASES
    ]
    if len(found) != 1:
        raise UserError(
            f"{path} has {len(found)} classes that extend one of {', '.join(BASES)}. "
            "It needs exactly one."
        )
    ((method, base),) = found
    settings = [
        _setting(path, line)
        for options in _classes(method)
        if options.name == "Options"
        for line in options.body
        if not isinstance(line, ast.Expr | ast.Pass)
    ]
    options: type[Strict] = make_dataclass("Options", settings, bases=(base.options,), frozen=True)
    return replace(
        base,
        title=method.name,
        code=f"{path}:{method.name}",
        options=options,
        # Never inherited: replaying ordinary PyTorch code can be wrong without any error.
        replayable="replayable = True" in map(ast.unparse, method.body),
    )


def _classes(parent: ast.Module | ast.ClassDef) -> list[ast.ClassDef]:
    return [node for node in parent.body if isinstance(node, ast.ClassDef)]


def _setting(path: str, line: ast.stmt) -> tuple[str, type, object]:
    match line:
        case ast.AnnAssign(
            ast.Name(name),
            ast.Name(kind),
            ast.Constant() | ast.UnaryOp(ast.USub(), ast.Constant(int() | float())) as value,
        ) if type(default := ast.literal_eval(value)) in SETTING_TYPES.get(kind, ()):
            return name, SETTING_TYPES[kind][0], default
    raise UserError(
        f"{path}, line {line.lineno}: a setting needs a type ({', '.join(SETTING_TYPES)}) and a "
        "plain default of that type, as in `strength: float = 1.0`."
    )

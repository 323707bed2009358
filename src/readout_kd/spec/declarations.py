"""What a method's class declares: its options, search ranges, cost and needs.

The source is parsed and never run, so that planning and reports need no torch.
"""

import ast
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, fields, make_dataclass, replace
from types import NoneType
from typing import Any, Literal, get_args, get_origin

from readout_kd.errors import UserError
from readout_kd.spec.options import LIMITS, Choice, MethodOptions, Powers, Strict, within

# Parts of a source domain: 80% `train`, which divides into 72% `student` and 8% `forecaster`.
Part = Literal["train", "student", "forecaster", "validation"]

TEACHER_NEEDS = ("logits", "features", "network")
PLAIN_TYPES = {"float": float, "int": int, "bool": bool, "str": str}


@dataclass(frozen=True)
class Entry:
    title: str
    # "module:Class" under `readout_kd.methods`, or "file.py:Class".
    code: str
    options: type[Strict] = MethodOptions
    search: Mapping[str, Powers | Choice] = field(default_factory=dict)
    # Settings of `train` that are part of the method. Its entry in a config overrides them.
    train: Mapping[str, Any] = field(default_factory=dict)
    min_sources: int = 1
    part: Part = "train"
    from_teacher: tuple[str, ...] = ()
    uses_stages: bool = False
    # Whether an update may be recorded once and replayed, without running its Python again.
    replayable: bool = False
    # The work of one step, as a multiple of ERM's.
    cost: float = 1.0
    # The names of the built-in classes that it is or extends.
    classes: tuple[str, ...] = ()
    # The built-in method that a user's method extends, if it extends one.
    extends: str | None = None

    @property
    def distils(self) -> bool:
        return bool(self.from_teacher)


# By the class attribute: the entry's field, a test of the value, and what the test asks for.
ATTRIBUTES: dict[str, tuple[str, Any, str]] = {
    "title": ("title", lambda value: type(value) is str and value, "some text"),
    "min_sources": ("min_sources", lambda value: type(value) is int and value > 0, "a count"),
    "trains_on": ("part", lambda value: value in ("train", "student"), '"train" or "student"'),
    "from_teacher": (
        "from_teacher",
        lambda value: type(value) is tuple and all(need in TEACHER_NEEDS for need in value),
        f'a tuple of some of {", ".join(TEACHER_NEEDS)}, such as ("logits",)',
    ),
    "uses_stages": ("uses_stages", lambda value: type(value) is bool, "True or False"),
    "replayable": ("replayable", lambda value: type(value) is bool, "True or False"),
    "step_cost": (
        "cost",
        lambda value: type(value) in (int, float) and 0 < value <= 1000,
        "a number above 0, up to 1000",
    ),
}


def classes_in(parent: ast.Module | ast.ClassDef) -> list[ast.ClassDef]:
    return [node for node in parent.body if isinstance(node, ast.ClassDef)]


def base_names(node: ast.ClassDef) -> list[str]:
    return [ast.unparse(base).partition("[")[0].rpartition(".")[2] for base in node.bases]


def assignments(node: ast.ClassDef) -> Iterator[tuple[str, ast.expr]]:
    for line in node.body:
        match line:
            case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, value):
                if value is not None:
                    yield name, value


def read_entry(place: str, node: ast.ClassDef, base: Entry) -> Entry:
    """The entry of a class in the file `place`, which extends the class of `base`."""
    # Replaying ordinary PyTorch code can be wrong without any error, and a range that suits one
    # loss may not suit another. So neither is inherited.
    entry = replace(base, title=node.name, code=f"{place}:{node.name}", replayable=False, search={})
    for name, value in assignments(node):
        if name in ATTRIBUTES:
            key, is_valid, wanted = ATTRIBUTES[name]
            with _explained(place, value, f"`{name}` must be {wanted}, written out"):
                _require(is_valid(declared := ast.literal_eval(value)))
            entry = replace(entry, **{key: declared})
    nested = {inner.name: inner for inner in classes_in(node)}
    if "Options" in nested:
        entry = replace(entry, options=_options(place, nested["Options"], base.options))
    if "Search" in nested:
        inherited = base.search if nested["Search"].bases else {}
        entry = replace(entry, search={**inherited, **_search(place, nested["Search"], entry)})
    for name, value in assignments(nested["Train"]) if "Train" in nested else ():
        with _explained(place, value, f"`{name}` needs a plain value"):
            entry = replace(entry, train={**entry.train, name: ast.literal_eval(value)})
    return entry


class _OutOfBounds(Exception):
    pass


@contextmanager
def _explained(place: str, node: ast.expr | ast.stmt, advice: str) -> Iterator[None]:
    try:
        yield
    except _OutOfBounds as error:
        raise UserError(f"{place}, line {node.lineno}: {error}.") from None
    except ValueError, TypeError, KeyError, ArithmeticError:
        raise UserError(f"{place}, line {node.lineno}: {advice}.") from None


def _require(condition: object) -> None:
    if not condition:
        raise ValueError


def _options(place: str, node: ast.ClassDef, base: type[Strict]) -> type[Strict]:
    advice = (
        f"a setting needs a type ({', '.join(PLAIN_TYPES)}, or a tuple of one) and a plain default "
        "of that type, as in `strength: float = 1.0` or `strength: float = bounded(1.0, ge=0)`"
    )
    inherited = {option.name: option.metadata for option in fields(base)}
    declared = []
    for line in node.body:
        if not isinstance(line, ast.Expr | ast.Pass):
            with _explained(place, line, advice):
                declared.append(_option(line, inherited))
    return make_dataclass("Options", declared, bases=(base,), frozen=True)


def _option(line: ast.stmt, inherited: Mapping[str, Mapping[str, Any]]) -> tuple[str, Any, Any]:
    if not (isinstance(line, ast.AnnAssign) and isinstance(line.target, ast.Name) and line.value):
        raise ValueError
    name, kind = line.target.id, _type(line.annotation)
    limits: Mapping[str, Any]
    match _call(line.value):
        case "bounded", [default], given if given.keys() <= LIMITS.keys():
            limits = {"each": given} if get_origin(kind) is tuple else given
        case "some_of", members, given if members and not given:
            default, limits = tuple(members), {"members": tuple(members)}
        case _:
            default, limits = ast.literal_eval(line.value), inherited.get(name, {})
    _require(_has_type(default, kind))
    if not _allowed(default, limits):
        raise _OutOfBounds(
            f"the default of `{name}` is outside its limits, {dict(limits)}. "
            "`bounded(default, ge=…, le=…)` sets others"
        )
    return name, kind, field(default=default, metadata=limits)


def _search(place: str, node: ast.ClassDef, entry: Entry) -> dict[str, Powers | Choice]:
    options = {option.name: option for option in fields(entry.options)}
    advice = "a range is `Powers(base, low, high)` or `Choice(value, …)`, of the option's type"
    search: dict[str, Powers | Choice] = {}
    for name, value in assignments(node):
        if name not in options:
            raise UserError(f"{place}, line {value.lineno}: `{name}` isn't one of its options.")
        with _explained(place, value, advice):
            function, arguments, keywords = _call(value)
            search[name] = {"Powers": Powers, "Choice": Choice}[function](*arguments, **keywords)
            extremes = [as_type(x, options[name].type) for x in search[name].extremes]
            _require(extremes and all(_has_type(x, options[name].type) for x in extremes))
            if not all(_allowed(x, options[name].metadata) for x in extremes):
                raise _OutOfBounds(f"the range of `{name}` goes outside its limits")
    return search


def as_type(drawn: Any, kind: Any) -> Any:
    """A count is rounded down."""
    return int(drawn) if type(drawn) is float and int in (kind, *get_args(kind)) else drawn


def _call(node: ast.expr) -> tuple[str, list[Any], dict[Any, Any]]:
    """A call's function and plain arguments. The name is empty if `node` is no call."""
    if not isinstance(node, ast.Call):
        return "", [], {}
    keywords = {keyword.arg: ast.literal_eval(keyword.value) for keyword in node.keywords}
    function = ast.unparse(node.func).rpartition(".")[2]
    return function, [ast.literal_eval(argument) for argument in node.args], keywords


def _type(node: ast.expr) -> Any:
    match node:
        case ast.BinOp(ast.Name(name), ast.BitOr(), ast.Constant(None)):
            return PLAIN_TYPES[name] | None
        case ast.Subscript(ast.Name("tuple"), ast.Tuple([ast.Name(name), ast.Constant(more)])):
            _require(more is ...)
            return tuple[PLAIN_TYPES[name], ...]  # type: ignore[valid-type]
    return PLAIN_TYPES[ast.unparse(node)]


def _has_type(value: Any, kind: Any) -> bool:
    if get_origin(kind) is tuple:
        return type(value) is tuple and all(_has_type(item, get_args(kind)[0]) for item in value)
    if value is None:
        return NoneType in get_args(kind)
    plain = (*get_args(kind), kind)[0]
    return type(value) is plain or (type(value), plain) == (int, float)


def _allowed(value: Any, limits: Mapping[str, Any]) -> bool:
    if "members" in limits:
        return bool(value) and set(value) <= set(limits["members"])
    if "each" in limits:
        return all(within(item, limits["each"]) for item in value)
    return within(value, limits)

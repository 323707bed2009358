"""Config mistakes in plain words: the key, what is wrong, and the nearest valid value."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from pydantic import ValidationError

from readout_kd.util.names import find_name, suggest


def tidy_keys(
    given: Any, valid: Iterable[str] | None = None, also_valid: Iterable[str] = ()
) -> dict[str, Any]:
    """A section with its keys in their usual spelling, and those with no value left out."""
    if not isinstance(given, Mapping):
        raise ValueError(f"expected keys and values, like {{key: value}}, but found {given!r}.")
    tidy, seen = {}, set()
    for typed, value in given.items():
        key: str | None = str(typed).strip().lower().replace("-", "_")
        if valid is not None:
            key = find_name(str(typed), valid)
        if key is None:
            raise ValueError(
                f"unknown key '{typed}'. {suggest(str(typed), [*(valid or ()), *also_valid])}"
            )
        if key in seen:
            raise ValueError(f"'{key}' is given twice, in different spellings.")
        seen.add(key)
        if value is not None:
            tidy[key] = value
    return tidy


def explain(error: ValidationError, heading: str = "The config isn't valid.") -> str:
    lines = []
    for problem in error.errors():
        parts = (f"[{part}]" if isinstance(part, int) else f".{part}" for part in problem["loc"])
        key = "".join(parts).lstrip(".")
        context = problem.get("ctx", {})
        if problem["type"] == "value_error":
            message = str(context["error"])
        elif problem["type"] == "missing":
            message = "this key is required."
        elif problem["type"] == "literal_error":
            found = str(problem["input"])
            message = (
                f"'{found}' isn't valid. {suggest(found, re.findall(_QUOTED, context['expected']))}"
            )
        elif problem["type"] == "too_short":
            message = "it lists nothing."
        elif problem["type"] == "too_long":
            message = (
                f"it lists {len(problem['input']):,}, and the limit is {context['max_length']:,}."
            )
        else:
            message = f"{problem['msg'].removeprefix('Input ')}, but is {problem['input']!r}."
        lines.append(f"  {key}: {message}" if key else f"  {message}")
    return "\n".join([heading, *dict.fromkeys(lines)])


_QUOTED = r"'([^']*)'"

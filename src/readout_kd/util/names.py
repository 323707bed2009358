"""Comparing names as people do, and turning them into safe path parts."""

import difflib
import hashlib
import re
import unicodedata
from collections.abc import Iterable


def name_key(name: str) -> str:
    """What is left without case, accent encoding and word separators.

    A separator between digits or before a leading digit stays: `1_10` is not `11_0`, nor `-1` `1`.
    """
    folded = unicodedata.normalize("NFC", name).casefold().strip()
    key = re.sub(r"(?<=[^\d\s_-])[\s_-]+(?=[^\s_-])|(?<=\d)[\s_-]+(?=[^\d\s_-])", "", folded)
    return re.sub(r"[\s_]+", "_", key)


def find_name(name: str, valid: Iterable[str]) -> str | None:
    return next((other for other in valid if name_key(other) == name_key(name)), None)


def suggest(name: str, valid: Iterable[str]) -> str:
    """The nearest valid value, and all of them if they are few."""
    by_key = {name_key(other): other for other in valid}
    if not by_key:
        return "None is valid here."
    nearest = by_key[difflib.get_close_matches(name_key(name), by_key, n=1, cutoff=0)[0]]
    choices = f" Valid: {', '.join(by_key.values())}." if len(by_key) <= 20 else ""
    return f"Did you mean '{nearest}'?{choices}"


def shortened(name: str, most: int = 16) -> str:
    return name if len(name) <= most else f"{name[: most - 1]}…"


def printable(text: str) -> str:
    """For a terminal, which would obey a control character in a name."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


def slug(name: str) -> str:
    """A path part that no shell, scheduler or file system misreads. Distinct names stay so."""
    safe = re.sub(r"[^A-Za-z0-9_.-]+", "_", name).strip("_.-")[:80]
    if safe == name:
        return name
    return f"{safe or 'x'}-{hashlib.sha256(name.encode()).hexdigest()[:6]}"

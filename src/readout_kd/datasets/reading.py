"""The settings that say how a dataset's files are to be read."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Literal

Level = Literal["domain", "class", "split", "group", "ignore"]
Role = Literal["path", "label", "domain", "split", "group"]
# For each role, a column's name, its number from 1, or False for none.
Columns = Mapping[Role, str | int]


@dataclass(frozen=True)
class Reading:
    levels: Sequence[Level] = ()
    columns: Columns = field(default_factory=dict)
    exclude: Sequence[str] = ()
    find_copies: bool = True


def is_excluded(name: str, patterns: Iterable[str]) -> bool:
    """A pattern matches a file or a folder at any depth, whatever its case."""
    path = f"/{name}/".casefold()
    for typed in patterns:
        pattern = (
            typed.replace("\\", "/").removeprefix("./").replace("**/", "").strip("/").casefold()
        )
        # As written too, since a file's name may hold brackets.
        if f"/{pattern}/" in path or fnmatchcase(path, f"*/{pattern}/*"):
            return True
    return False

"""The Python files that a module imports, found by reading them: planning can't import torch."""

import ast
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from importlib.machinery import PathFinder
from importlib.util import resolve_name
from pathlib import Path

from readout_kd.errors import UserError

PACKAGE = Path(__file__).parent.parent
# These have no bearing on a number that a run's settings and its images' digest don't record.
_INERT = re.compile(
    rf"{PACKAGE.name}(\.(errors|runs.*|datasets\.builtin"
    r"|util\.(progress|provenance|retries|gpus|gpu_problems|torch_probe|slurm|time_limit)))?"
)
# Each file as this process first read it.
_sources: dict[Path, bytes] = {}


def imported_files(roots: Iterable[str], users_file: Path | None = None) -> dict[str, Path]:
    """`roots` and all that they import, by name: our modules and the user's, but no library's."""
    found: dict[str, Path] = {}
    pending, folders = list(roots), [str(PACKAGE.parent)]
    if users_file:
        found[users_file.stem] = users_file
        pending += _imported_names(users_file, users_file.stem)
        folders += [str(users_file.absolute().parent), str(Path.cwd()), *_users_folders()]
    while pending:
        if (name := pending.pop()) not in found and (path := _find(name, tuple(folders))):
            found[name] = path
            pending += [name.rpartition(".")[0], *_imported_names(path, name)]
    return found


@cache
def syntax_tree(path: Path) -> ast.Module:
    try:
        return ast.parse(_sources.setdefault(path, path.read_bytes()))
    except SyntaxError as error:
        raise UserError(f"{path}, line {error.lineno}: {error.msg}.") from error


def edited_since_read() -> list[Path]:
    return [path for path, source in _sources.items() if path.read_bytes() != source]


def _users_folders() -> list[str]:
    """Those on `sys.path` that hold neither Python's own modules nor installed ones."""
    own = Path(ast.__file__).parent
    return [
        folder
        for folder in sys.path
        if Path(folder).name not in ("site-packages", "dist-packages")
        and not Path(folder).is_relative_to(own)
    ]


@cache
def _find(name: str, folders: tuple[str, ...]) -> Path | None:
    parts = name.split(".")
    if not name or parts[0] in sys.stdlib_module_names or _INERT.fullmatch(name):
        return None
    # An installed package lies among the libraries, which aren't followed.
    places = list(folders[:1] if parts[0] == PACKAGE.name else folders[1:])
    origin = None
    for part in parts:
        if (found := PathFinder.find_spec(part, places)) is None:
            return None
        origin, places = found.origin, list(found.submodule_search_locations or ())
    return Path(origin) if origin and origin.endswith(".py") else None


@cache
def _imported_names(path: Path, module: str) -> list[str]:
    package = module if path.name == "__init__.py" else module.rpartition(".")[0]

    def names(node: ast.AST) -> Iterator[str]:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            with suppress(ImportError):  # Importing the file will report it.
                yield (origin := resolve_name("." * node.level + (node.module or ""), package))
                yield from (f"{origin}.{alias.name}" for alias in node.names)

    return [name for node in ast.walk(syntax_tree(path)) for name in names(node)]

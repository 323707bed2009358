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
    pending = list(roots)
    folders = _users_folders(users_file) if users_file else ()
    if users_file:
        found[users_file.stem] = users_file
        pending += _imported_names(users_file, users_file.stem)
    while pending:
        name = pending.pop()
        places = (str(PACKAGE.parent),) if _is_ours(name) else folders
        if name not in found and (path := _find(name, places)):
            found[name] = path
            imported = [name.rpartition(".")[0], *_imported_names(path, name)]
            pending += filter(_is_ours, imported) if _is_ours(name) else imported
    return found


@cache
def syntax_tree(path: Path) -> ast.Module:
    try:
        return ast.parse(_sources.setdefault(path, path.read_bytes()))
    except SyntaxError as error:
        raise UserError(f"{path}, line {error.lineno}: {error.msg}.") from error


def edited_since_read() -> list[Path]:
    return [path for path, source in _sources.items() if path.read_bytes() != source]


def _is_ours(name: str) -> bool:
    return name.partition(".")[0] == PACKAGE.name


def _users_folders(file: Path) -> tuple[str, ...]:
    """The file's, and those on `sys.path` that hold neither Python's modules nor installed ones."""
    pythons = Path(ast.__file__).parent
    others = (
        folder
        for folder in sys.path
        if not Path(folder).is_relative_to(pythons) and not any(Path(folder).glob("*.dist-info"))
    )
    return (str(file.absolute().parent), str(Path.cwd()), *others)


@cache
def _find(name: str, folders: tuple[str, ...]) -> Path | None:
    parts = name.split(".")
    if not name or parts[0] in sys.stdlib_module_names or _INERT.fullmatch(name):
        return None
    origin, places = None, list(folders)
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

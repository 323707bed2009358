"""Files that appear whole or not at all, and digests of what they hold."""

import hashlib
import json
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock

from readout_kd.errors import UserError

DRAFT = ".draft-"


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a private path to write, which replaces `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = _draft_of(path)
    try:
        draft.touch()
        mode = draft.stat().st_mode
        yield draft
        draft.chmod(mode)  # safetensors would leave a file that only its owner can read.
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def atomic_folder(path: Path) -> Iterator[Path]:
    """Yield a private folder to fill, which becomes `path` if the block succeeds."""
    (draft := _draft_of(path)).mkdir(parents=True)
    try:
        yield draft
        draft.rename(path)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def remove_folder(path: Path) -> None:
    """It is renamed first, so that a kill can't leave half of it in its place."""
    shutil.rmtree(path.rename(_draft_of(path)))


def _draft_of(path: Path) -> Path:
    return path.with_name(f"{DRAFT}{uuid.uuid4().hex[:8]}-{path.name}")


def place_file(source: Path, target: Path, link: bool) -> None:
    """A copy, or a hard link where that is asked for and the file system has them."""
    if link:
        target.parent.mkdir(parents=True, exist_ok=True)
        with suppress(OSError):
            return target.hardlink_to(source)
    with atomic(target) as draft:
        shutil.copyfile(source, draft)
    return None


def remove_drafts(folder: Path) -> None:
    """What killed writers left. The caller must have the folder to itself."""
    for draft in [*folder.glob(f"{DRAFT}*"), *folder.glob(".tmp*")]:  # The latter are safetensors'.
        draft.unlink()


@contextmanager
def exclusive(folder: Path) -> Iterator[None]:
    """Wait until no other process holds `folder`. A killed process lets go at once."""
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / ".lock"):
        yield


def write_text(path: Path, text: str) -> None:
    """An unchanged file keeps its timestamp, so it sets off no other job."""
    content = text.encode(errors="backslashreplace")
    if not path.is_file() or path.read_bytes() != content:
        with atomic(path) as draft:
            draft.write_bytes(content)


def write_json(path: Path, content: Any) -> None:
    write_text(path, json.dumps(content, indent=1, ensure_ascii=False, allow_nan=False) + "\n")


def read_versioned(path: Path, version: int, keys: Iterable[str] = ()) -> dict[str, Any]:
    """A stored JSON object, whose `format` must be `version` or an earlier one."""
    try:
        content: dict[str, Any] = json.loads(path.read_bytes())
        found = content["format"]
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(f"{path} is damaged: {error}") from error
    if found not in range(1, version + 1):
        raise NewerFormat(
            f"{path} has format {found}; this release reads up to {version}. Upgrade it."
        )
    if missing := [key for key in keys if key not in content]:
        raise UserError(f"{path} is damaged: it lacks {', '.join(missing)}")
    return content


class NewerFormat(UserError):
    """A file from a later release. It is not damaged, so nothing may overwrite it."""


def digest(content: Any) -> str:
    """Of JSON-like content, whatever the order of its keys."""
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:16]


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]

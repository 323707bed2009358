"""What a running workflow leaves in `results/<name>/.jobs/` for its jobs and for other commands."""

import json
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from filelock import FileLock, Timeout

from readout_kd.errors import UserError
from readout_kd.util.files import write_json

JOBS = ".jobs"
_WANTED = "wanted.json"


def claim(experiment: Path) -> FileLock:
    """The system lets go of it when the process ends, however it ends."""
    (experiment / JOBS).mkdir(parents=True, exist_ok=True)
    lock = FileLock(experiment / JOBS / "lock", thread_local=False)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise UserError(
            f"Another command is still working in {experiment}. Wait for it to end, or stop it."
        ) from None
    return lock


def note_wanted(experiment: Path, ids: Iterable[str]) -> None:
    """These runs are safe from pruning even if a kill leaves them out of their folders."""
    write_json(experiment / JOBS / _WANTED, sorted(ids))


def forget_wanted(experiment: Path) -> None:
    (experiment / JOBS / _WANTED).unlink(missing_ok=True)


def wanted(experiment: Path) -> list[str]:
    with suppress(FileNotFoundError):
        return list(json.loads((experiment / JOBS / _WANTED).read_bytes()))
    return []

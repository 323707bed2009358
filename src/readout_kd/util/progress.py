"""What a job tells its log and the terminal."""

import errno
import logging
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tqdm import tqdm

from readout_kd.errors import UserError

log = logging.getLogger("readout_kd")

SECONDS_BETWEEN_LINES = 15
HOW_TO_GO_ON = (
    "Stopped. Give the same command to go on: finished runs are kept, and the others resume."
)


@contextmanager
def job_log(path: str) -> Iterator[None]:
    """Send messages to a job's log file, and to the terminal under the job's name."""
    terminal = logging.StreamHandler()
    job = Path(path).with_suffix("").as_posix().split("/logs/")[-1]
    terminal.setFormatter(logging.Formatter("[{job}] {message}", style="{", defaults={"job": job}))
    file = logging.FileHandler(path, mode="w", encoding="utf-8")
    file.setFormatter(logging.Formatter("{asctime} {message}", style="{"))
    log.handlers = [terminal, file]
    log.propagate = False
    log.setLevel(logging.DEBUG)
    terminal.setLevel(logging.INFO)
    try:
        yield
    except KeyboardInterrupt:
        log.debug("Stopped.")
        sys.exit(130)
    except UserError as error:
        log.error("Error: %s", error)
        sys.exit(1)
    except Exception as error:
        # safetensors and torch report a full disk in errors of their own.
        if os.strerror(errno.ENOSPC) in str(error):
            log.error("Error: the disk is full. Free some space and run again: nothing is lost.")
        else:
            log.exception("The job failed.")
        sys.exit(1)


def last_error(path: Path) -> str:
    """The message that a failed job ended on, to repeat below Snakemake's own output."""
    text = path.read_text(encoding="utf-8") if path.is_file() else ""
    _, found, message = text.rpartition(" Error: ")
    return f"{path}: {message.strip() if found else 'see this log'}"


class Progress:
    """Whole lines at intervals: jobs share one terminal, where redrawn bars would collide."""

    def __init__(self, task: str, total: int, unit: str, initial: int = 0) -> None:
        self.task, self.total, self.unit, self.initial = task, total, unit, initial
        self.started = self.reported = time.monotonic()

    def update(self, done: int, note: str = "") -> None:
        now = time.monotonic()
        if now - self.reported < SECONDS_BETWEEN_LINES:
            return
        self.reported = now
        line = tqdm.format_meter(
            done,
            self.total,
            now - self.started,
            ncols=0,
            initial=self.initial,
            prefix=self.task,
            unit=self.unit,
            unit_scale=self.unit == "B",
        )
        log.info("%s %s", line, note)

"""Going on past Slurm's time limit, for as long as a run makes progress."""

import math
import os
import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from readout_kd.util.progress import log
from readout_kd.util.slurm import ask, seconds_of

# Before the limit, so that Slurm has the request before it ends the job as timed out.
SECONDS_TO_REQUEUE = 10
# For the step or the validation that is under way when a last save becomes due.
SECONDS_TO_REACH_A_SAVE = 60

_deadline = math.inf
_saved = threading.Event()


def last_save_is_due(last_saved: float, seconds_to_save: float) -> bool:
    """True once, shortly before the limit. `last_saved` is by `time.monotonic`."""
    latest = _deadline - SECONDS_TO_REACH_A_SAVE - 3 * seconds_to_save
    return last_saved < latest <= time.monotonic()


def note_saved_progress() -> None:
    _saved.set()


@contextmanager
def requeued_at_time_limit() -> Iterator[None]:
    """Put this job back in Slurm's queue if its time runs out after it has saved progress.

    It keeps its id, so Snakemake goes on waiting and spends no retry. A job that saved nothing
    times out as usual.
    """
    global _deadline
    job = os.getenv("SLURM_JOB_ID")
    answer = job and ask("squeue", "--noheader", f"--jobs={job}", "--format=%L %k")
    left, _, comment = (answer or "").partition(" ")
    seconds = seconds_of(left)
    # Snakemake names the rule in its own jobs. Any other is the user's, with Snakemake inside it.
    if not job or seconds is None or not comment.startswith("rule_"):
        yield
        return
    _deadline = time.monotonic() + seconds - SECONDS_TO_REQUEUE
    timer = threading.Timer(seconds - SECONDS_TO_REQUEUE, _requeue, [job])
    timer.start()
    try:
        yield
    finally:
        timer.cancel()


def _requeue(job: str) -> None:
    if not _saved.is_set():
        log.warning("The time limit is near, and this attempt has saved no progress.")
        return
    log.info("The time limit is near. The job goes back in the queue, to resume from its save.")
    answer = subprocess.run(["scontrol", "requeue", job], capture_output=True, text=True)
    if answer.returncode:
        log.warning("Slurm refused, so going on will take a retry: %s", answer.stderr.strip())

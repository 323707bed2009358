"""Counting and claiming this machine's GPUs, without torch."""

import os
import shutil
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from filelock import FileLock, Timeout

LOCKS = Path(".snakemake/gpu-locks")


def visible_gpus() -> list[str]:
    if not shutil.which("nvidia-smi"):
        return []
    if (chosen := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return [gpu for gpu in chosen.split(",") if gpu and not gpu.startswith("-")]
    query = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
    listed = subprocess.run(query, capture_output=True, text=True)
    return listed.stdout.split() if listed.returncode == 0 else []


@cache
def cluster_has_gpus() -> bool:
    """Slurm is asked, because the login node's own hardware says nothing. In doubt, yes."""
    if not shutil.which("sinfo"):
        return True
    listed = subprocess.run(["sinfo", "--noheader", "--format=%G"], capture_output=True, text=True)
    return listed.returncode != 0 or "gpu" in listed.stdout


@contextmanager
def claim_gpu(wanted: bool) -> Iterator[None]:
    """Show this process one free GPU, or none. Snakemake counts GPUs but assigns none."""
    if not wanted:
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    gpus = visible_gpus()
    # A Slurm job sees only the GPU that it was given.
    if len(gpus) <= 1:
        yield
        return
    LOCKS.mkdir(parents=True, exist_ok=True)
    while True:
        for gpu in gpus:
            try:
                held = FileLock(LOCKS / gpu).acquire(blocking=False)
            except Timeout:
                continue
            with held:
                os.environ["CUDA_VISIBLE_DEVICES"] = gpu
                yield
            return
        time.sleep(1)

"""Finding, checking and claiming this machine's GPUs, without importing torch."""

import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from itertools import count, takewhile
from pathlib import Path

from filelock import FileLock, Timeout

from readout_kd.errors import UserError
from readout_kd.util.gpu_problems import Problem, TorchReport, find_problem

LOCKS = Path(".snakemake/gpu-locks")
DEVICE_FILES = Path("/dev")
VISIBLE = "CUDA_VISIBLE_DEVICES"


def gpu_is_expected() -> bool:
    """Whether anything says that this process has a GPU, be it usable or not."""
    if VISIBLE in os.environ:
        return bool(_named_gpus())
    return (
        "SLURM_JOB_GPUS" in os.environ
        # Slurm leaves the files of other jobs' GPUs in place, and denies access to them.
        or any(os.access(path, os.R_OK) for path in DEVICE_FILES.glob("nvidia[0-9]*"))
        or bool(_named_gpus())
    )


def visible_gpus() -> list[str]:
    """A name for each GPU that can take a job. Raises UserError if one is there but unusable."""
    if not gpu_is_expected():
        return []
    if problem := gpu_problem(ask_torch()):
        raise UserError(str(problem))
    return _gpus()


def gpu_problem(report: TorchReport) -> Problem | None:
    """Why the GPUs that this process is expected to have can't be trained on."""
    if not gpu_is_expected():
        return None
    named = _named_gpus()
    # Most drivers show a process only one MIG slice, however many are named.
    expected = 1 if any(name.startswith("MIG-") for name in named) else max(1, len(named))
    return find_problem(report, expected)


@cache
def ask_torch() -> TorchReport:
    """In a process of its own, so that this one stays small and can still choose its GPU."""
    command = [sys.executable, "-P", "-m", "readout_kd.util.torch_probe"]
    asked = subprocess.run(command, capture_output=True, text=True)
    if asked.returncode != 0:
        reason = asked.stderr.strip().rpartition("\n")[2] or f"exit status {asked.returncode}"
        raise UserError(f"torch failed when it was asked about the GPUs. Reinstall it. {reason}")
    return TorchReport(**json.loads(asked.stdout.splitlines()[-1]))


def driver_version() -> str | None:
    versions = _nvidia_smi("--query-gpu=driver_version", "--format=csv,noheader").split()
    return versions[0] if versions else None


@contextmanager
def claim_gpu(wanted: bool) -> Iterator[None]:
    """Show this process one GPU, or none. Snakemake limits how many jobs run, but assigns none.

    A GPU gets a second job only when all of them have one.
    """
    if not wanted:
        os.environ[VISIBLE] = ""
    gpus = _gpus() if gpu_is_expected() else []
    # A Slurm job sees only the GPU that it was given.
    if len(gpus) <= 1:
        yield
        return
    LOCKS.mkdir(parents=True, exist_ok=True)
    for gpu, place in ((gpu, place) for place in count() for gpu in gpus):
        try:
            # Older drivers put slashes in the names of MIG slices.
            held = FileLock(LOCKS / f"{gpu.replace('/', '-')}.{place}").acquire(blocking=False)
        except Timeout:
            continue
        with held:
            os.environ[VISIBLE] = gpu
            yield
        return


def _gpus() -> list[str]:
    return _named_gpus() or [str(index) for index in range(len(ask_torch().devices))]


def _named_gpus() -> list[str]:
    """Those in CUDA_VISIBLE_DEVICES, or else nvidia-smi's, where slices stand for their card."""
    if VISIBLE in os.environ:
        names = (name.strip() for name in os.environ[VISIBLE].split(","))
        # CUDA too stops at the first entry that can't be a GPU, such as -1.
        return list(takewhile(re.compile(r"\d+$|GPU-|MIG-").match, names))
    cards = re.split(r"^GPU ", _nvidia_smi("-L"), flags=re.MULTILINE)
    listed = (re.findall(r"\(UUID: (\S+)\)", card) for card in cards)
    return [name for names in listed for name in names[1:] or names]


def _nvidia_smi(*arguments: str) -> str:
    if not shutil.which("nvidia-smi"):
        return ""
    asked = subprocess.run(["nvidia-smi", *arguments], capture_output=True, text=True)
    return asked.stdout if asked.returncode == 0 else ""

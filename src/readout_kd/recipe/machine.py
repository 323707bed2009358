"""Timing the student on this machine, with as many jobs at once as the workflow will run."""

import json
import subprocess
import sys
from statistics import fmean

from readout_kd.errors import UserError
from readout_kd.recipe.budget import MAX_FOLDS, Machine
from readout_kd.recipe.settings import Data
from readout_kd.util.gpus import visible_gpus

MAX_THREADS = 8


def measure_machine(data: Data, cores: int) -> Machine:
    runs, gpus = 1 + min(MAX_FOLDS, len(data.domains_to_hold_out)), len(visible_gpus())
    # Never all the cores for one job: beside other work, its threads would wait for each other.
    parallel = min(gpus or cores, cores, max(2, runs))
    threads = min(MAX_THREADS, cores // parallel)
    command = [sys.executable, "-P", "-m", "readout_kd.recipe.timed_job", str(threads)]
    jobs = [
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
        for _ in range(parallel)
    ]
    try:
        outputs = [job.communicate() for job in jobs]
    finally:
        for job in jobs:
            job.kill()
    for job, (_, errors) in zip(jobs, outputs, strict=True):
        if job.returncode:
            raise UserError(f"A trial of training failed on this machine.\n{errors.strip()}")
    times = zip(*(json.loads(printed.splitlines()[-1]) for printed, _ in outputs), strict=True)
    return Machine(parallel, threads, *map(fmean, times))

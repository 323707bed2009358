"""What `readout-kd doctor` does before it imports torch, and how it ends."""

import os
from pathlib import Path
from time import monotonic

from snakemake.cli import parse_config  # type: ignore[import-untyped]
from snakemake.utils import available_cpu_count  # type: ignore[import-untyped]

from readout_kd.config.experiment import Experiment, Resources, read_experiment
from readout_kd.config.files import read_settings
from readout_kd.config.model_check import check_models
from readout_kd.doctor.estimate import Estimate
from readout_kd.errors import UserError
from readout_kd.plan import costs
from readout_kd.plan.jobs import Jobs
from readout_kd.util import gpus, slurm
from readout_kd.util.provenance import processor
from readout_kd.util.startup import quick_imports

# No model starts being timed unless it should be done by then.
SECONDS_IN_ALL = 100


def doctor(config_files: list[Path], overrides: list[str], cores: int | None = None) -> int:
    """Returns the exit status: 1 if something is wrong."""
    deadline = monotonic() + SECONDS_IN_ALL
    if cores is not None and cores < 1:
        raise UserError("--cores must be 1 or more.")
    cores = cores or available_cpu_count()
    experiment = _read(config_files, overrides)
    resources = experiment.resources if experiment else Resources.model_validate({})
    if not resources.gpu:
        os.environ[gpus.VISIBLE] = ""
    _describe_machine(cores)
    try:
        gpu_count = len(gpus.visible_gpus())
    except UserError as problem:
        return _conclude([str(problem)])
    threads = costs.threads_per_job(resources.threads, cores, gpu_count)
    estimate = None
    if experiment:
        work, sizes = Jobs(experiment).remaining_work(), check_models(experiment)
        parallel = min(gpu_count or cores, cores // threads)
        estimate = Estimate(experiment, work, sizes, cores, parallel)
    with gpus.claim_gpu(resources.gpu):
        with quick_imports():
            from readout_kd.doctor.examine import examine

        return _conclude(examine(estimate, threads, deadline))


def _read(config_files: list[Path], overrides: list[str]) -> Experiment | None:
    if not config_files:
        if overrides:
            raise UserError("--config changes a config, so name one with --configfile.")
        return None
    try:
        changes = parse_config(overrides)
    except ValueError as error:
        raise UserError(str(error)) from error
    return read_experiment(read_settings(config_files, changes))


def _describe_machine(cores: int) -> None:
    report = gpus.ask_torch()
    found = [f"{gpu['name']} ({gpu['memory'] / 2**30:.0f} GiB)" for gpu in report.devices]
    print(f"Processor: {processor()}, {cores} cores")
    print(f"GPUs:      {', '.join(found) or 'none in use'}")
    print(f"Driver:    {gpus.driver_version() or 'none found'}")
    print(f"Build:     {report.build}", flush=True)
    if slurm.partitions() and "SLURM_JOB_ID" not in os.environ:
        print("This machine can submit to Slurm. To check a compute node, run doctor under srun.")


def _conclude(problems: list[str]) -> int:
    print("", *(f"Problem: {problem}" for problem in problems), sep="\n")
    if not problems:
        print("No problems found.")
    return int(bool(problems))

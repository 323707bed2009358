"""Reads the config, and connects the rules to `readout_kd.experiment.jobs`."""

import json
import os
import sys
from functools import wraps
from pathlib import Path

import readout_kd
from readout_kd.errors import UserError
from readout_kd.experiment import costs
from readout_kd.experiment.config import read_experiment
from readout_kd.experiment.jobs import Jobs
from readout_kd.experiment.plan import results_folder
from readout_kd.gpus import visible_gpus

if workflow.overwrite_configfiles:
    config.setdefault("name", Path(workflow.overwrite_configfiles[-1]).stem)
else:

    configfile: os.path.join(workflow.basedir, "config", "demo.yaml")


def plainly(function):
    """Report a user's mistake as a message. Snakemake would wrap it in a traceback."""

    @wraps(function)
    def wrapped(*args, **kwargs):
        try:
            return function(*args, **kwargs)
        except UserError as error:
            print(f"Error: {error}", file=sys.stderr, flush=True)
            sys.exit(1)

    return wrapped


experiment = plainly(read_experiment)(config)
jobs = Jobs(experiment)

RESULTS = results_folder(experiment).as_posix()
LOGS = f"{RESULTS}/logs"
FOLD = "{dataset}/{held_out}/seed{seed}"
CONFIG = json.dumps(config, sort_keys=True, default=str)
GPU = experiment.resources.gpu


wildcard_constraints:
    dataset=r"[\w.-]+",
    held_out=r"[\w.-]+",
    seed=r"\d+",
    size=r"\d+",
    model=r"[\w.-]+",
    teacher=r"[\w.-]+",
    run=r"[\w.@-]+",
    stream=r"[\w-]+",


class Planned:
    """The inputs, arguments and resources of the jobs that write `output`."""

    def __init__(self, output):
        self.output = output

    def job(self, wildcards):
        return plainly(jobs.__getitem__)(self.output.format(**wildcards))

    def inputs(self, wildcards):
        job, dag = self.job(wildcards), workflow.dag
        output = self.output.format(**wildcards)
        if not job.current and os.path.exists(output):
            dag.forcefiles.add(output)
        settings = workflow.dag_settings
        forced = settings.forceall or settings.forcetargets or settings.forcerun
        inputs = {}
        for name, paths in job.inputs.items():
            listed = paths if isinstance(paths, list) else [paths]
            if job.current and not forced:
                # A good result stands, whether its inputs are newer, gone or being made again.
                inputs[name] = [ancient(str(p)) for p in listed if jobs.is_current(p)]
            else:
                inputs[name] = [str(path) for path in listed]
        return inputs

    def arguments(self, wildcards):
        return json.dumps(self.job(wildcards).arguments, sort_keys=True)

    def minutes(self, wildcards, threads, attempt):
        return costs.minutes(*self._size(wildcards), threads, attempt)

    def memory(self, wildcards, attempt):
        return costs.memory_mb(*self._size(wildcards), attempt)

    def _size(self, wildcards):
        spec = self.job(wildcards).sized_like
        return spec, len(jobs.datasets[spec.fold.dataset].domains) - 1, GPU


@plainly
def all_results(wildcards):
    return [*jobs.records(), *jobs.selections(), *jobs.descriptions()]


def descriptions(wildcards):
    return jobs.descriptions()


def contact_sheets(wildcards):
    return [path.with_suffix(".png") for path in jobs.descriptions()]


onstart:
    # Only now is it known whether jobs run here. A login node has no say in a cluster's GPUs.
    if workflow.local_exec and workflow.global_resources.get("gpu").value is None:
        if gpus := visible_gpus():
            workflow.register_resource("gpu", len(gpus))

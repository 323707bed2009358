# Reads the config, and connects the rules to `readout_kd.plan.jobs`.

import json
import os
import sys
from functools import cache, wraps
from pathlib import Path

from readout_kd.errors import UserError
from readout_kd.config.experiment import read_experiment
from readout_kd.config.files import refuse_repeated_keys, with_default_name
from readout_kd.plan.jobs import Jobs
from readout_kd.plan.grid import config_record, results_folder
from readout_kd.util.progress import last_error

if not workflow.overwrite_configfiles:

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


config_files = [Path(file) for file in workflow.configfiles]
for file in config_files:
    plainly(refuse_repeated_keys)(file)
settings = with_default_name(config, config_files)
experiment = plainly(read_experiment)(settings)
jobs = Jobs(experiment, survey=not workflow.remote_exec)

RESULTS = results_folder(experiment).as_posix()
LOGS = f"{RESULTS}/logs"
FOLD = "{dataset}/{held_out}/seed{seed}"


wildcard_constraints:
    dataset=r"[\w.-]+",
    held_out=r"[\w.-]+",
    seed=r"\d+",
    size=r"\d+",
    model=r"[\w.-]+",
    teacher=r"[\w.-]+",
    run=r"[\w.@-]+",
    stream=r"[\w-]+",
    student=r"[\w.@/-]+",


def user_forced():
    asked = workflow.dag_settings
    return bool(asked.forceall or asked.forcetargets or asked.forcerun)


def standing(paths):
    """The inputs of a good result, which stands whether they are newer, gone or being made again."""
    for path in paths:
        if user_forced() and path.is_relative_to(RESULTS):
            yield str(path)  # A forced teacher carries its students with it.
        elif user_forced() or jobs.is_current(path):
            yield ancient(str(path))


class Planned:
    """The inputs, arguments and resources of the jobs that write `output`."""

    def __init__(self, output):
        self.output = output

    def job(self, wildcards):
        return plainly(jobs.__getitem__)(self.output.format(**wildcards))

    def inputs(self, wildcards):
        limit_local_gpu_jobs()
        job, output = self.job(wildcards), self.output.format(**wildcards)
        if job.current:
            return {name: list(standing(paths)) for name, paths in job.inputs.items()}
        if os.path.exists(output) and not workflow.remote_exec:
            workflow.dag.forcefiles.add(output)
        return {name: list(map(str, paths)) for name, paths in job.inputs.items()}

    def priority(self, wildcards):
        return self.job(wildcards).priority

    def arguments(self, wildcards):
        return json.dumps(self.job(wildcards).arguments, sort_keys=True)


@plainly
def all_results(wildcards):
    path, text = config_record(experiment)
    if not path.is_file() or path.read_text() != text:
        workflow.dag.forcefiles.add(f"{RESULTS}/report.html")
    return [*jobs.records(), *jobs.selections(), *jobs.descriptions()]


def descriptions(wildcards):
    # The table takes a second, and must follow the config's list of datasets.
    if "data" in workflow.dag_settings.targets:
        workflow.dag.forcefiles.add(f"{RESULTS}/tables/table02.csv")
    return jobs.descriptions()


def config_json(wildcards):
    return json.dumps(settings, sort_keys=True, default=str)


def contact_sheets(wildcards):
    return [path.with_suffix(".png") for path in jobs.descriptions()]


def export_folder(wildcards):
    return Path(RESULTS, "export", wildcards.student)


@plainly
def exported_runs(wildcards):
    return jobs.exported_runs(export_folder(wildcards))


@plainly
def model_cards(wildcards):
    return [folder / "README.md" for folder in jobs.exports()]


onstart:
    if user_forced():
        for job in workflow.dag.needrun_jobs():
            if workflow.dag.reason(job).forced:
                jobs.forget(job.output)


onerror:
    for job in workflow.scheduler.failed:
        for path in job.log:
            print(f"Failed: {last_error(Path(path))}", file=sys.stderr)

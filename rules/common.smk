# Reads the config, and connects the rules to the planner in `readout_kd.plan`.

import atexit
import os
import sys
from pathlib import Path

from readout_kd.config.experiment import read_experiment
from readout_kd.config.files import read_settings
from readout_kd.errors import plainly
from readout_kd.plan.invocation import Invocation
from readout_kd.plan.products import exports_wanted
from readout_kd.util.progress import last_error
from readout_kd.util.shell import make_python_safe_to_paste

make_python_safe_to_paste()

if not workflow.overwrite_configfiles:

    configfile: os.path.join(workflow.basedir, "config", "demo.yaml")


def forced(rule, output):
    asked = workflow.dag_settings
    named = {*asked.forcerun, *(asked.targets if asked.forcetargets else ())}
    return asked.forceall or rule in named or str(output) in named


config_files = [Path(file) for file in workflow.configfiles]
settings = plainly(read_settings)(config_files, workflow.config_settings.config)
experiment = plainly(read_experiment)(settings)
invocation = Invocation(experiment, forced)
atexit.register(invocation.say_last_words)

RESULTS = invocation.jobs.root.as_posix()
LOGS = f"{RESULTS}/logs"
FOLD = "{dataset}/{held_out}/seed{seed}"


wildcard_constraints:
    dataset=r"[\w.-]+",
    held_out=r"[\w.-]+",
    seed=r"\d+",
    model=r"[\w.-]+",
    teacher=r"[\w.-]+",
    run=r"[\w.@-]+",
    stream=r"[\w-]+",
    student=r"[\w.@/-]+",


class Planned:
    """One kind of output. The planner says which of them to make, so timestamps don't."""

    def __init__(self, name, stage, path):
        self.name, self.stage, self.output = name, stage, f"{RESULTS}/{path}"

    @plainly
    def job(self, wildcards):
        return invocation.stage(self.stage).get(Path(self.output.format(**wildcards)))

    @plainly
    def outdated(self, paths):
        found = [str(path) for path in paths if Path(path) in invocation.stage(self.stage)]
        workflow.dag.forcefiles.update(found)
        return found

    def needs(self, other, even_if_current=False):
        """An input function for the outputs of `other` that this job must wait for."""

        def inputs(wildcards):
            if workflow.remote_exec or not self.outdated([self.output.format(**wildcards)]):
                return []
            job = self.job(wildcards)
            if job.work and job.work.spec:
                limit_local_gpu_jobs()
            paths = job.inputs.get(other.name, [])
            outdated = other.outdated(paths)
            return list(map(str, paths)) if even_if_current else outdated

        return inputs

    @plainly
    def arguments(self, wildcards):
        if workflow.remote_exec:
            return invocation.planned_arguments(self.output.format(**wildcards))
        return getattr(self.job(wildcards), "arguments", {})

    def priority(self, wildcards):
        return 0 if workflow.remote_exec else getattr(self.job(wildcards), "priority", 0)


DOWNLOAD = Planned("download", "data", ".jobs/downloaded/{dataset}")
IMAGES = Planned("images", "data", "data/{dataset}.json")
WEIGHTS = Planned("weights", "runs", ".jobs/fetched/{model}")
TEACHER = Planned("teachers", "runs", f"teachers/{FOLD}/{{teacher}}/{{run}}/run.json")
SELECTION = Planned("selection", "runs", f"teachers/{FOLD}/{{teacher}}/selected.json")
TEACHER_OUTPUTS = Planned(
    "teacher_outputs", "runs", f"teacher_outputs/{FOLD}/{{teacher}}/{{stream}}.safetensors"
)
STUDENT = Planned("students", "runs", f"students/{FOLD}/{{run}}/run.json")
REPORT = Planned("report", "report", "report.html")
CHOICE = Planned("choice", "exports", ".jobs/chosen/{student}/choice.json")
EXPORT = Planned("export", "exports", "export/{student}/config.json")


def contact_sheets(wildcards):
    return [data.description.with_suffix(".png") for data in invocation.jobs.datasets.values()]


def image_store(wildcards):
    datasets = invocation.jobs.datasets.values()
    return next(str(data.store) for data in datasets if data.description.stem == wildcards.dataset)


@plainly
def model_cards(wildcards):
    return [folder / "README.md" for folder in exports_wanted(invocation.jobs)]


onstart:
    plainly(invocation.start)()


onsuccess:
    invocation.finish()


onerror:
    if {job.rule.name for job in workflow.scheduler.failed} == {"export_model"}:
        # The report waits for the final models' exports, but it must say what diverged.
        from readout_kd.analysis.report import write_report

        plainly(write_report)(settings)
    for job in workflow.scheduler.failed:
        for path in job.log:
            print(f"Failed: {last_error(Path(path))}", file=sys.stderr)

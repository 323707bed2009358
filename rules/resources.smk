# What each job asks of this machine or of a cluster.

import os
from functools import cache, partial

from readout_kd.config.model_check import check_models
from readout_kd.plan import costs
from readout_kd.util import slurm
from readout_kd.util.gpus import visible_gpus

CLUSTER_PREPARATION_THREADS = 4
EXPORT_MINUTES, EXPORT_MB = 20, 8000


def submits():
    """Only meaningful once the DAG is being built."""
    if workflow.dryrun:  # It always looks local, but keeps the profile's `jobs`.
        return bool(workflow.resource_settings.nodes and slurm.partitions())
    return not workflow.local_exec and not workflow.remote_exec


def runs_here():
    return not submits() and not workflow.remote_exec


def local_gpu_jobs():
    return workflow.global_resources.get("gpu").value


@cache
@plainly
def limit_local_gpu_jobs():
    """One job to a GPU. At parse time every run looks local, and by `onstart` it is too late."""
    if runs_here() and experiment.resources.gpu and local_gpu_jobs() != 0:
        gpus = visible_gpus()  # A GPU that can't be used stops the workflow here.
        if gpus and local_gpu_jobs() is None:
            workflow.register_resource("gpu", len(gpus))


def training_threads(wildcards):
    if runs_here() and experiment.resources.gpu and local_gpu_jobs():
        return costs.threads_per_job(experiment.resources.threads, workflow.cores, local_gpu_jobs())
    return experiment.resources.threads


def preparation_threads(wildcards):
    return workflow.cores if runs_here() else CLUSTER_PREPARATION_THREADS


def resource_value(resources, name, wildcards, context):
    resource = resources.get(name) if resources else None
    return resource and resource.evaluate(wildcards, **context).value


def by_default(name, wildcards, context):
    """What the user set for all jobs, with `--default-resources` or in the profile."""
    return resource_value(workflow.resource_settings.default_resources, name, wildcards, context)


def for_this_job(name, wildcards, context):
    """What the job ends up with, `--set-resources` included."""
    merged = workflow.get_rule(context["rulename"]).resources
    return str(resource_value(merged, name, wildcards, context) or "")


def trains_on_gpu():
    return experiment.resources.gpu and (not submits() or slurm.cluster_has_gpus())


def gpus_to_request(wildcards, **context):
    if workflow.remote_exec and not workflow.local_exec:
        return int("SLURM_GPUS" in os.environ)  # The job's step takes what the job was given.
    by_gres = not runs_here() and "gpu" in for_this_job("gres", wildcards, context)
    return int(trains_on_gpu() and not by_gres)


def without_gpu():
    """Keeps a job clear of the defaults that the user meant for GPU jobs."""

    def unless_moved(name, wildcards, **context):
        partition = by_default("slurm_partition", wildcards, context)
        moved = submits() and partition and not slurm.suits_cpu_jobs(str(partition))
        return None if moved else by_default(name, wildcards, context)

    def other_gres(wildcards, **context):
        gres = by_default("gres", wildcards, context)
        return None if gres and "gpu" in gres else gres

    tied_to_partition = ("slurm_partition", "constraint", "qos")
    return {
        "gres": other_gres,
        "gpu_model": lambda wildcards: None,
        **{name: partial(unless_moved, name) for name in tied_to_partition},
    }


def requests(minutes, memory_mb, planned=None):
    """They grow with each retry, up to the partition's limits.

    `minutes` and `memory_mb` are functions of a planned job's work and its threads.
    """

    def request(first, limit, growth, wildcards, context):
        if workflow.remote_exec:
            return 1  # Slurm has granted the real request, and this node needn't plan.
        job = planned and planned.job(wildcards)
        if planned and not job:
            return 1  # Its output is up to date.
        wanted = int(
            first(job and job.work, context["threads"]) * growth ** (context["attempt"] - 1)
        )
        if runs_here():
            return wanted
        partition = for_this_job("slurm_partition", wildcards, context)
        return slurm.within_limit(wanted, limit, partition)

    def runtime(wildcards, **context):
        return request(minutes, "minutes", 2, wildcards, context)

    def memory(wildcards, **context):
        return request(memory_mb, "memory_mb", 1.5, wildcards, context)

    return {"runtime": runtime, "mem_mb": memory}


@cache
@plainly
def model_sizes():
    return check_models(experiment)


def training_resources(planned):
    def minutes(work, threads):
        pace = costs.projected_pace(work, model_sizes(), trains_on_gpu(), threads)
        return costs.requested_minutes(work, costs.seconds(work, pace))

    def memory_mb(work, threads):
        gpu = trains_on_gpu() and (submits() or bool(local_gpu_jobs()))
        return costs.memory_mb(work, model_sizes(), gpu)

    placement = {} if experiment.resources.gpu else without_gpu()
    return {"gpu": gpus_to_request, **placement, **requests(minutes, memory_mb, planned)}


def preparation_resources(planned):
    def minutes(work, threads):
        return costs.requested_minutes(work, costs.preparation_seconds(work, threads))

    def memory_mb(work, threads):
        return costs.preparation_memory_mb(work)

    return without_gpu() | requests(minutes, memory_mb, planned)


def export_resources():
    return without_gpu() | requests(lambda *_: EXPORT_MINUTES, lambda *_: EXPORT_MB)

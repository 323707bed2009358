# What each job asks of this machine or of a cluster.

from functools import cache

from readout_kd.plan import costs
from readout_kd.util.gpus import cluster_has_gpus, visible_gpus


def runs_here():
    """Only meaningful once the DAG is being built."""
    return workflow.local_exec and not workflow.remote_exec


def gpus_per_job(wildcards=None):
    return int(experiment.resources.gpu and (workflow.local_exec or cluster_has_gpus()))


def training_threads(wildcards):
    """Few enough that every local GPU can have a job."""
    gpus = len(local_gpus()) if experiment.resources.gpu else 0
    share = max(1, workflow.cores // gpus) if gpus else experiment.resources.threads
    return min(experiment.resources.threads, share)


@cache
def local_gpus():
    return visible_gpus() if runs_here() else []


def limit_local_gpu_jobs():
    """One job to a GPU. At parse time every run looks local, and by `onstart` it is too late."""
    if local_gpus() and workflow.global_resources.get("gpu").value is None:
        workflow.register_resource("gpu", len(local_gpus()))


def training_resources(planned):
    def size(wildcards):
        work = planned.job(wildcards).work
        return work.spec, work.source_domains, gpus_per_job() > 0

    def minutes(wildcards, threads, attempt):
        return costs.minutes(*size(wildcards), threads, attempt)

    def memory(wildcards, attempt):
        return costs.memory_mb(*size(wildcards), attempt, planned.job(wildcards).work.features)

    return {"gpu": gpus_per_job, "mem_mb": memory, "runtime": minutes}


def preparation_threads(wildcards):
    return workflow.cores if runs_here() else 4


def preparation_resources(planned):
    return {
        "mem_mb": lambda wildcards, attempt: 4000 * attempt,
        "runtime": lambda wildcards, attempt: 60 * attempt,
    }


def export_resources():
    return {
        "mem_mb": lambda wildcards, attempt: 4000 * attempt,
        "runtime": lambda wildcards, attempt: 15 * attempt,
    }

"""What Slurm says about its partitions and jobs."""

import re
import shutil
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal


@dataclass(frozen=True)
class Partition:
    name: str
    is_default: bool
    has_gpus: bool
    # Whether every one of its nodes has a GPU.
    is_for_gpus: bool
    # The most that one job may ask for. None is no limit.
    minutes: int | None
    memory_mb: int


def ask(*command: str) -> str | None:
    """What a Slurm command prints, or None if there is no Slurm here to answer."""
    if not shutil.which(command[0]):
        return None
    answer = subprocess.run(command, capture_output=True, text=True)
    return None if answer.returncode else answer.stdout


def seconds_of(duration: str) -> int | None:
    """Slurm prints `[days-][hours:]minutes:seconds`, or a word such as `infinite`."""
    if not (found := re.fullmatch(r"(?:(\d+)-)?(?:(\d+):)?(\d+):(\d+)", duration)):
        return None
    days, hours, minutes, seconds = map(int, found.groups("0"))
    return ((days * 24 + hours) * 60 + minutes) * 60 + seconds


@cache
def partitions() -> list[Partition]:
    # One line for each kind of node in each partition.
    listed = ask("sinfo", "--all", "--exact", "--noheader", "--format=%P|%l|%m|%G") or ""
    kinds: dict[str, list[list[str]]] = {}
    for line in listed.splitlines():
        name, *fields = line.split("|")
        kinds.setdefault(name, []).append(fields)
    return [
        Partition(
            name.removesuffix("*"),
            is_default=name.endswith("*"),
            has_gpus=any("gpu" in gres for _, _, gres in nodes),
            is_for_gpus=all("gpu" in gres for _, _, gres in nodes),
            minutes=(seconds := seconds_of(nodes[0][0])) and seconds // 60,
            memory_mb=max(int(memory) for _, memory, _ in nodes),
        )
        for name, nodes in kinds.items()
    ]


def partitions_named(names: str | None) -> list[Partition]:
    """Those of a `slurm_partition` setting, which may list several. None is the default one."""
    return [p for p in partitions() if (p.name in names.split(",") if names else p.is_default)]


def suits_cpu_jobs(names: str | None) -> bool:
    """GPU partitions often refuse a job without a GPU, which then goes to the default one."""
    named, default = partitions_named(names), partitions_named(None)
    return not named or not default or named == default or not all(p.is_for_gpus for p in named)


def within_limit(request: int, limit: Literal["minutes", "memory_mb"], names: str | None) -> int:
    """Slurm refuses a job that asks for more than its partition has, or never starts it."""
    limits = (getattr(partition, limit) for partition in partitions_named(names))
    return min([request, *filter(None, limits)])


def cluster_has_gpus() -> bool:
    """Slurm is asked, because the login node's own hardware says nothing. In doubt, yes."""
    return not partitions() or any(partition.has_gpus for partition in partitions())


def holds_gpu(resources: Mapping[str, Any]) -> bool:
    """Whether a job with these Snakemake resources was given a GPU, in either of Slurm's ways."""
    return bool(resources.get("gpu")) or "gpu" in resources.get("gres", "")

"""The workflow through `--profile slurm`, on a real one-node Slurm with fake GPUs."""

import os
import re
import shutil
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest
from project import CONFIG, MODEL, Project

SLURM = str(Path(__file__).with_name("local-slurm"))
QUICKLY = ["--slurm-init-seconds-before-status-checks", "2", "--seconds-between-status-checks", "2"]
# How many of the `short` partition's one-minute limits the slow run needs. Try 5 by hand.
LIMITS = float(os.getenv("SLURM_TEST_LIMITS", "1"))
SLOW = {"teachers": [], "student": MODEL | {"steps": int(60 * LIMITS), "eval_every": 20}}
METHOD = """
import os, time
from readout_kd.methods.erm import ERM

class Mine(ERM):
    def loss(self, batch):
        if "SLURM_JOB_ID" in os.environ:
            time.sleep({seconds})
        return super().loss(batch)
"""


class Cluster:
    def __init__(self, folder):
        self.environment = {"SLURM_LAB": folder}

    def call(self, *arguments):
        environment = os.environ | self.environment
        return subprocess.run([SLURM, *arguments], env=environment, capture_output=True, text=True)

    def project(self, folder, **environment):
        return Project(folder, self.environment | environment, (SLURM, "run"))

    def jobs(self, project):
        """What Slurm knows of the project's jobs, oldest first."""
        listed = self.call("run", "scontrol", "show", "jobs").stdout.split("\n\n")
        own = (job for job in listed if f"WorkDir={project.folder}\n" in job)
        jobs = [dict(re.findall(r"(\w+)=(\S*)", job)) for job in own]
        return sorted(jobs, key=lambda job: int(job["JobId"]))


@pytest.fixture(scope="module")
def cluster():
    # Not pytest's folder: munge wants a short socket path that everyone can reach.
    with tempfile.TemporaryDirectory() as folder:
        cluster = Cluster(folder)
        possible = shutil.which("slurmctld") and os.geteuid() == 0
        try:
            started = cluster.call("start") if possible else None
            if not started or started.returncode:
                reason = started.stderr if started else "it needs root and Debian's Slurm packages"
                (pytest.fail if os.getenv("CI") else pytest.skip)(f"Slurm can't start: {reason}")
            yield cluster
        finally:
            cluster.call("stop")


@contextmanager
def submitted(project, *arguments, fails=False, **changes):
    """The workflow runs during the block, and is waited for after it."""
    path = project.folder / "output"
    command = project.command(*arguments, "--profile", "slurm", *QUICKLY, **changes)
    with path.open("w") as output:
        process = project.start(command, output)
    try:
        yield process
        assert (process.wait(600 * LIMITS) != 0) == fails, path.read_text()
    finally:
        process.kill()


@pytest.fixture(scope="module", autouse=True)
def on_short(cluster, tmp_path_factory):
    """A slow run and a stuck one on the `short` partition. They sleep while other tests run."""
    project = cluster.project(tmp_path_factory.mktemp("short") / "cluster")
    write_methods(project)
    short = ["--retries", "0", "--default-resources", "slurm_partition=short"]
    workflow = submitted(project, *short, fails=True, methods=["slow.py", "stuck.py"], **SLOW)
    with ExitStack() as running:
        wait_until(lambda: has_saved_state(project), running.enter_context(workflow), project)
        yield project, running.close


def write_methods(project):
    for name, seconds in {"slow": 1, "stuck": 3600}.items():
        (project.folder / f"{name}.py").write_text(METHOD.format(seconds=seconds))


def wait_until(condition, process, project):
    while not condition():
        assert process.poll() is None, (project.folder / "output").read_text()
        time.sleep(0.3)


def has_saved_state(project):
    # Unlike `glob`, `walk` doesn't mind a folder that a job removes meanwhile.
    walked = os.walk(project.folder / "results")
    return any(name.startswith(".resume-") for _, _, names in walked for name in names)


def rule_of(job):
    return job["Comment"].removeprefix("rule_").partition("_wildcards")[0]


def digests(project):
    return {name: run["files"] for name, run in project.records().items()}


def test_a_cancelled_job_resumes_and_matches_a_local_run(cluster, tmp_path):
    # The student runs long enough to save its state and be cancelled.
    changes = {
        "algorithms": ["erm"],
        "methods": ["kd_f_adj"],
        "student": MODEL | {"steps": 1200, "eval_every": 100},
        "train": CONFIG["train"] | {"freeze_bn": False},
    }
    project, local = cluster.project(tmp_path / "cluster"), Project(tmp_path / "local")
    with submitted(project, "export", **changes) as process:
        wait_until(lambda: "train_student" in map(rule_of, cluster.jobs(project)), process, project)
        wait_until(lambda: has_saved_state(project), process, project)
        cluster.call("run", "scancel", cluster.jobs(project)[-1]["JobId"])
        local.run(**changes)

    jobs = cluster.jobs(project)
    assert [(rule_of(job), "TresPerJob" in job, job["JobState"]) for job in jobs] == [
        ("prepare", False, "COMPLETED"),
        ("train_teacher", True, "COMPLETED"),
        ("teacher_outputs", True, "COMPLETED"),
        ("train_student", True, "CANCELLED"),
        ("train_student", True, "COMPLETED"),
        ("export_model", False, "COMPLETED"),
    ]
    first, retry = jobs[3:5]
    assert int(retry["MinMemoryNode"].rstrip("M")) > int(first["MinMemoryNode"].rstrip("M"))
    assert int(retry["TimeLimit"].split(":")[1]) == 2 * int(first["TimeLimit"].split(":")[1])
    assert "Resuming after step" in next(project.results.glob("logs/students/**/*.log")).read_text()
    assert digests(project) == digests(local)
    assert len(digests(local)) == 2
    assert len(list(project.results.glob("export/**/model.onnx"))) == 1


def test_a_job_trains_on_the_gpu_that_gres_gave_it_or_stops(cluster, tmp_path):
    project = cluster.project(tmp_path / "cluster", SHOW_FAKE_GPU=1)
    changes = {"teachers": [], "methods": ["erm"]}
    Project(project.folder).run("data", **changes)
    gres = ["--retries", "0", "--default-resources", "gres=gpu:1"]
    with submitted(project, *gres, fails=True, **changes):
        pass

    (job,) = cluster.jobs(project)
    assert "gpu:1" in job["TresPerNode"] and "TresPerJob" not in job
    assert (job["JobState"], job["Restarts"]) == ("FAILED", "0")
    assert "A GPU is listed" in (project.folder / "output").read_text()


def test_only_a_run_that_makes_progress_outlasts_the_time_limit(cluster, on_short, tmp_path):
    project, finish = on_short
    local = Project(tmp_path / "local")
    write_methods(local)
    local.run(methods=["slow.py"], **SLOW)
    finish()

    prepare, *students = cluster.jobs(project)
    stuck, slow = sorted(students, key=lambda job: job["Comment"].endswith("slow"))
    assert prepare["Partition"] == "main"
    assert {(job["Partition"], job["TimeLimit"]) for job in students} == {("short", "00:01:00")}
    assert (stuck["JobState"], stuck["Restarts"]) == ("TIMEOUT", "0")
    assert slow["JobState"] == "COMPLETED"
    assert int(slow["Restarts"]) >= int(LIMITS)
    assert digests(project) == digests(local)
    assert len(digests(local)) == 1

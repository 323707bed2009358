"""The workflow through `--profile slurm`, on a real one-node Slurm with two fake GPUs."""

import os
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import pytest
from project import CONFIG, MODEL, Project

SLURM = str(Path(__file__).with_name("local-slurm"))
# The student runs long enough to save its state and be cancelled.
CHANGES = {
    "algorithms": ["erm"],
    "methods": ["kd_f_adj"],
    "student": MODEL | {"steps": 1200, "eval_every": 100},
    "train": CONFIG["train"] | {"freeze_bn": False},
}


@pytest.fixture(scope="module")
def cluster():
    # Not pytest's folder: munge wants a short socket path that everyone can reach.
    with tempfile.TemporaryDirectory() as folder:
        environment = {"SLURM_LAB": folder}

        def call(*arguments):
            return subprocess.run(
                [SLURM, *arguments], env=os.environ | environment, capture_output=True, text=True
            )

        possible = shutil.which("slurmctld") and os.geteuid() == 0
        try:
            started = call("start") if possible else None
            if not started or started.returncode:
                reason = started.stderr if started else "it needs root and Debian's Slurm packages"
                (pytest.fail if os.getenv("CI") else pytest.skip)(f"Slurm can't start: {reason}")
            yield environment, lambda *arguments: call("run", *arguments).stdout
        finally:
            call("stop")


def test_a_cancelled_job_resumes_and_matches_a_local_run(cluster, tmp_path):
    environment, slurm = cluster
    project = Project(tmp_path / "cluster", environment, (SLURM, "run"))
    quickly = [
        "--slurm-init-seconds-before-status-checks",
        "2",
        "--seconds-between-status-checks",
        "2",
    ]
    with (tmp_path / "output").open("w") as output:
        process = project.start(project.command("--profile", "slurm", *quickly, **CHANGES), output)
    try:
        deadline = time.monotonic() + 600
        while not list(project.results.glob("students/*/*/*/*/.resume-*")):
            assert process.poll() is None and time.monotonic() < deadline, (
                tmp_path / "output"
            ).read_text()
            time.sleep(0.1)
        slurm("scancel", *slurm("squeue", "--noheader", "--format=%i").split())
        assert process.wait(600) == 0, (tmp_path / "output").read_text()
    finally:
        process.kill()

    fields = "--Format=Comment:200,tres-per-job:30,MinMemory:20,TimeLimit:20,State"
    jobs = [
        line.split()
        for line in slurm("squeue", "-h", "--states=all", "--sort=i", fields).splitlines()
    ]
    asked = [(job[0].split("_wildcards")[0], "gpu:1" in job[1], job[4]) for job in jobs]
    assert asked == [
        ("rule_prepare", False, "COMPLETED"),
        ("rule_train_teacher", True, "COMPLETED"),
        ("rule_teacher_outputs", True, "COMPLETED"),
        ("rule_train_student", True, "CANCELLED"),
        ("rule_train_student", True, "COMPLETED"),
    ]
    first, retry = jobs[-2:]
    assert int(retry[2].rstrip("M")) > int(first[2].rstrip("M"))
    assert int(retry[3].split(":")[0]) == 2 * int(first[3].split(":")[0])
    assert "Resuming after step" in next(project.results.glob("logs/students/**/*.log")).read_text()

    local = Project(tmp_path / "local")
    local.run(**CHANGES)
    digests = [{name: run["files"] for name, run in p.records().items()} for p in (project, local)]
    assert digests[0] == digests[1]
    assert len(digests[0]) == 2

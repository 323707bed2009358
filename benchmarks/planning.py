"""How long the workflow takes to decide what to do, and a cluster's job to get going."""

import json
import shutil
import statistics
from contextlib import chdir
from pathlib import Path

from benchmarks.commands import time_command
from benchmarks.harness import CORES, heading, row, write_photos
from readout_kd.cli import WORKFLOW

PAPER = WORKFLOW / "config/paper.yaml"
REPEATS = 3
ONE_RUN = {
    "datasets": [{"path": "photos"}],
    "held_out": "domain0",
    "seeds": [0],
    "image_size": 16,
    "student": {"model": "test_resnet", "weights": "random"},
    "methods": ["erm"],
    "train": {"steps": 1},
}
# How Snakemake starts that run on a cluster's node.
ON_A_NODE = (
    *("--target-jobs", "train_student:dataset=photos,held_out=domain0,seed=0,run=erm"),
    *("--allowed-rules", "train_student", "--mode", "remote", "--force", "--cores", "1"),
)


def run(scratch: Path) -> None:
    # Not at the top: the other benchmarks run without pydantic.
    from benchmarks.made_up_runs import finish, planned
    from readout_kd.config.files import read_settings

    heading(f"Planning, as the median of {REPEATS}", "Work", "Seconds")
    (folder := scratch / "paper").mkdir()
    dry_run, config = ("run", "-n", "--configfile", str(PAPER)), read_settings([PAPER], {})
    row("A dry run of paper.yaml, with nothing done", _median(folder, *dry_run))
    with chdir(folder):
        finish(config)
        jobs = planned(config)
        assert not jobs.for_runs
    row(f"The same, with all {len(jobs.plan.runs):,} runs finished", _median(folder, *dry_run))
    for count in (2_500, 250_000):
        row(f"A cluster job, up to its training, on {count:,} images", _job(scratch / "job", count))


def _job(folder: Path, images: int) -> str:
    """The timed job finds its run in the store, so it does all but import torch and train."""
    write_photos(folder / "photos", [images // 5] * 5, 10, (24, 24))
    (folder / "one.json").write_text(json.dumps(ONE_RUN))
    time_command(folder, "run", "--cores", str(CORES), "--configfile", "one.json")
    seconds = _median(folder, "run", *ON_A_NODE, "--configfile", "one.json")
    shutil.rmtree(folder)
    return seconds


def _median(folder: Path, *arguments: str) -> str:
    return f"{statistics.median(time_command(folder, *arguments) for _ in range(REPEATS)):.1f}"

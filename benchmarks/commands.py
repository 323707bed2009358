"""Each command that users type, on datasets, sizes and models unlike the paper's."""

import json
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.harness import CORES, heading, row, write_photos
from readout_kd.spec.records import RECORD, RunRecord

STEPS = 20


class Project(NamedTuple):
    domains: int
    classes: int
    per_class: int
    photo: tuple[int, int]
    image_size: int
    teacher: str
    student: str

    def __str__(self) -> str:
        images = self.domains * self.classes * self.per_class
        return f"{images:,} images, {self.domains} domains, {self.classes} classes"

    def config(self) -> dict[str, Any]:
        return {
            "datasets": [{"path": "photos"}],
            "held_out": "domain0",
            "seeds": [0],
            "image_size": self.image_size,
            "teachers": [{"model": self.teacher, "weights": "random", "label": "teacher"}],
            "student": {"model": self.student, "weights": "random"},
            "algorithms": ["erm"],
            "methods": ["kd_f_adj"],
            "final": True,
            "train": {"steps": STEPS, "batch_per_domain": 8, "freeze_bn": False},
            "resources": {"threads": 1},
        }


PROJECTS = (
    Project(2, 3, 20, (1280, 960), 176, "convnext_atto", "mobilenetv3_small_100"),
    Project(6, 345, 10, (320, 240), 80, "vit_tiny_patch16_224", "regnetx_002"),
)
MODEL = "results/trial/export/photos/kd_f_adj@teacher"


def run(scratch: Path) -> None:
    columns = [dict(_time_project(scratch / "project", project)) for project in PROJECTS]
    heading(f"Commands, in seconds, with runs of {STEPS} steps", "Command", *map(str, PROJECTS))
    for name in columns[0]:
        row(name, *(f"{column[name]:.1f}" for column in columns))


def time_command(folder: Path, *arguments: str) -> float:
    started = time.perf_counter()
    command = [str(Path(sys.executable).with_name("readout-kd")), *arguments]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr)
    return time.perf_counter() - started


def _time_project(folder: Path, project: Project) -> Iterator[tuple[str, float]]:
    counts = [project.classes * project.per_class] * project.domains
    write_photos(folder / "photos", counts, project.classes, project.photo)
    (folder / "trial.json").write_text(json.dumps(project.config()))

    def workflow(*arguments: str) -> float:
        return time_command(
            folder, "run", *arguments, "--cores", str(CORES), "--configfile", "trial.json"
        )

    yield "run -n, which first checks the models", workflow("-n")
    yield "run -n again", workflow("-n")
    yield "run data", workflow("data")
    yield "run", workflow()
    runs = [RunRecord.read(path).seconds for path in folder.glob(f"results/**/{RECORD}")]
    yield f"its {len(runs)} training runs, summed over the cores", sum(runs)
    yield "run, with nothing to do", workflow()
    yield "run figures", workflow("figures")
    shutil.rmtree(folder / MODEL)
    yield "run export", workflow("export")
    for kind in ("onnx", "safetensors"):
        for what, images in (("one image", "photos/domain0/class0/0.jpg"), ("all", "photos")):
            seconds = time_command(folder, "predict", f"{MODEL}/model.{kind}", images)
            yield f"predict with model.{kind}, {what}", seconds
    shutil.rmtree(folder)

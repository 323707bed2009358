"""A user's folder with a tiny dataset, in which the real workflow runs."""

import csv
import json
import os
import random
import re
import shutil
import subprocess
import sys
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import yaml
from support import write_dataset

from readout_kd.util.files import file_digest

CHECKOUT = Path(__file__).parent.parent
MODEL = {"model": "test_resnet", "weights": "random"}
# Its names would break a shell or a wildcard that took them literally.
HELD_OUT = "a_b & 50% {x}"
CONFIG = {
    "name": "my é",
    "datasets": [{"name": "my $set", "path": "my images é"}],
    "held_out": [HELD_OUT],
    "seeds": [0],
    "image_size": 16,
    "teachers": [MODEL],
    "algorithms": ["erm", "coral"],
    "student": MODEL,
    "methods": ["erm", "kd", "kd_f_adj"],
    # Enough for a teacher to beat the commonest class, which distilling requires.
    "train": {"steps": 12, "batch_per_domain": 4, "lr": 3e-3, "eval_every": 4},
    "resources": {"threads": 1},
}
TRAINING = ("train_teacher", "teacher_outputs", "train_student")


@dataclass
class Project:
    folder: Path
    environment: dict = field(default_factory=dict)
    launcher: tuple = ()

    def __post_init__(self):
        self.images = self.folder / CONFIG["datasets"][0]["path"]
        self.results = self.folder / "results/my é"
        if not self.folder.exists():
            write_dataset(self.images, [HELD_OUT, "b", "c"], ["1", "2", "10"])

    def command(self, *arguments, **changes):
        (self.folder / "x.yaml").write_text(yaml.safe_dump(CONFIG | changes, sort_keys=False))
        cli = [sys.executable, "-c", "from readout_kd.cli import main; main()", "run"]
        return [*self.launcher, *cli, *arguments, "--configfile", "x.yaml"]

    def start(self, command, output=subprocess.PIPE):
        environment = os.environ | {"CUDA_VISIBLE_DEVICES": ""} | self.environment
        return subprocess.Popen(
            command,
            cwd=self.folder,
            env={name: str(value) for name, value in environment.items() if value is not None},
            stdout=output,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def run(self, *arguments, fails=False, **changes):
        process = self.start(self.command(*arguments, "--cores", "2", **changes))
        output = process.communicate()[0]
        assert (process.returncode != 0) == fails, output
        return output

    def would_train(self, *arguments, **changes):
        """How many jobs of each training rule a dry run lists."""
        rules = re.findall(r"^(?:local)?rule (\w+):", self.run("-n", *arguments, **changes), re.M)
        return tuple(Counter(rules)[rule] for rule in TRAINING)

    def runs(self):
        with (self.results / "summary/runs.csv").open() as file:
            return list(csv.DictReader(file))

    def records(self):
        found = [json.loads(path.read_text()) for path in self.results.rglob("run.json")]
        return {"{role} {label}".format(**record["settings"]): record for record in found}

    def cli(self, *arguments, fails=False):
        process = self.start(
            [sys.executable, "-c", "from readout_kd.cli import main; main()", *arguments]
        )
        output = process.communicate()[0]
        assert (process.returncode != 0) == fails, output
        return output

    def files(self, *patterns):
        """The digest of each matching file under the experiment's folder."""
        found = (path for pattern in patterns for path in self.results.glob(pattern))
        return {str(p.relative_to(self.results)): file_digest(p) for p in found if p.is_file()}

    def copy(self, folder):
        """Elsewhere, with scrambled timestamps and none of Snakemake's records."""
        shutil.copytree(self.folder, folder, ignore=shutil.ignore_patterns(".snakemake"))
        rng = random.Random(0)
        for path in sorted(folder.rglob("*")):
            os.utime(path, (time := rng.uniform(1e9, 1.7e9), time))
        return Project(folder)

    def use_edited_code(self, clone, file=None, edit=None):
        """From now on, run a copy of the checkout in which `edit` has rewritten `file`."""
        for name in ("src", "rules", "workflow", "envs", "profiles"):
            ignored = shutil.ignore_patterns("__pycache__")
            shutil.copytree(CHECKOUT / name, clone / name, ignore=ignored, dirs_exist_ok=True)
        shutil.copy(CHECKOUT / "Snakefile", clone)
        if file:
            before = (path := clone / "src/readout_kd" / file).read_text()
            assert edit(before) != before
            path.write_text(edit(before))
        self.environment = {"PYTHONPATH": clone / "src"}


def trained(output):
    """How many runs really trained. A job's line may start in the middle of Snakemake's."""
    return len(
        re.findall(r"\[(?:teachers|students)/.*\] (?:Validation |Error: Training diverged)", output)
    )

"""An experiment that the last release finished, opened by this one. It runs that release's code."""

import io
import json
import re
import subprocess
import tarfile

import pytest
import yaml
from project import CHECKOUT, Project, trained

RELEASE = "bdeebd3"
WEIGHTS = ("**/model.safetensors", "**/predictions.npz", "**/history.csv")


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    root = tmp_path_factory.mktemp("release")
    archive = subprocess.run(["git", "archive", RELEASE], cwd=CHECKOUT, capture_output=True)
    if archive.returncode:
        pytest.skip("needs the repository's history")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(root / "code", filter="data")
    project = Project(root / "project", {"PYTHONPATH": root / "code/src"})
    page = (root / "code/docs/extending.md").read_text()
    for name, source in re.findall(r"Save this as `(.+?)`.*?```python\n(.*?)```", page, re.S):
        (project.folder / name).write_text(source)
    entries = yaml.safe_load(re.search(r"```yaml\n(.*?)```", page, re.S)[1])
    project.config = entries | {"methods": [entries["methods"][1], "best_dg"], "final": True}
    project.run(**project.config)
    assert {json.loads(p.read_text())["format"] for p in project.results.rglob("run.json")} == {2}
    return project


def predictions(project):
    (export,) = project.results.glob("export/*/doubt@*")
    return project.cli("predict", export, "my images é/b")


def test_it_opens_whole_and_a_new_seed_trains_only_itself(released, tmp_path):
    project, config = released.copy(tmp_path / "copy"), released.config
    files, scores = project.files(*WEIGHTS), [run["test_acc"] for run in project.runs()]
    assert predictions(project) == predictions(released)
    project.run("figures", **config)
    assert [run["test_acc"] for run in project.runs()] == scores
    assert "other code" not in (project.results / "report.html").read_text()

    output = project.run(**config, seeds=[0, 1])
    assert trained(output) == 4
    assert {*re.findall(r"output: .*/(seed\d)/.*run.json", output)} == {"seed1"}
    assert project.files(*WEIGHTS).items() >= files.items()
    # The final model is exported again, with calibrated probabilities. The old export is kept.
    before, after = (re.sub(r",[\d.]+\n", "\n", predictions(p)) for p in (released, project))
    assert before == after
    kept = {path.read_bytes() for path in project.folder.glob("results/_runs/exports/*/*.onnx")}
    assert kept > {path.read_bytes() for path in released.results.glob("export/**/*.onnx")}

    # Its runs are in the store now, with the digests that catch an edit.
    assert len(list(project.folder.glob("results/_runs/*/*/run.json"))) == 12
    assert {json.loads(p.read_text())["format"] for p in project.results.rglob("run.json")} == {3}
    rule = project.folder / "doubt.py"
    rule.write_text(rule.read_text().replace("(-z)", "z"))
    assert project.would_train(**config) == (0, 2, 2)


def test_a_smoke_test_straight_after_the_upgrade_loses_nothing(released, tmp_path):
    project, config = released.copy(tmp_path / "copy"), released.config
    files = project.files(*WEIGHTS)
    project.run(methods=[{"method": "erm", "label": "best_dg"}], teachers=[], train={"steps": 1})
    assert not list(project.results.glob("teachers/*"))
    assert "rule train_" not in project.run(**config)
    assert project.files(*WEIGHTS) == files


def test_an_edit_made_before_the_upgrade_is_noticed(released, tmp_path):
    project = released.copy(tmp_path / "copy")
    rule = project.folder / "doubt.py"
    rule.write_text(rule.read_text().replace("(-z)", "z"))
    assert project.would_train(**released.config) == (0, 2, 2)

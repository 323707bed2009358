"""Follows docs/extending.md."""

import csv
import inspect
import re

import pytest
import yaml
from project import CHECKOUT, Project

from readout_kd.config.experiment import read_experiment
from readout_kd.errors import UserError
from readout_kd.methods.base import Method
from readout_kd.networks.backbone import Outputs
from readout_kd.spec.declarations import ATTRIBUTES

PAGE = (CHECKOUT / "docs/extending.md").read_text()
FILES = dict(re.findall(r"Save this as `(.+?)`.*?```python\n(.*?)```", PAGE, re.S))
CONFIG = yaml.safe_load(re.search(r"```yaml\n(.*?)```", PAGE, re.S)[1])


def test_the_pages_methods_train_and_are_reported(tmp_path):
    project = Project(tmp_path / "project")
    for name, source in FILES.items():
        (project.folder / name).write_text(source)
    project.run(**CONFIG)
    records = project.records()
    assert [run["method"] for run in project.runs()] == ["erm", "vrex", "vrex", "doubt", "hints"]
    assert records["student vrex"]["settings"]["options"] == {"penalty": 10}
    # The three start alike and see the same batches, so only the penalty can set them apart.
    losses = {
        records[run]["files"]["history.csv"] for run in records if "erm" in run or "vrex" in run
    }
    assert len(losses) == 3
    with next(project.results.glob("students/*/*/*/doubt@*/history.csv")).open() as file:
        assert all(0.75 <= float(row["weight"]) < 1 for row in csv.DictReader(file))
    with next(project.results.glob("students/*/*/*/hints@*/history.csv")).open() as file:
        first, *_, last = (float(row["hint_loss"]) for row in csv.DictReader(file))
    assert 0 < last < first
    assert "doubt" in (project.results / "tables/table03.md").read_text()

    rule = project.folder / "doubt.py"
    rule.write_text(f"# A comment\n{FILES['doubt.py']}")
    assert project.would_train(**CONFIG) == (0, 0, 0)
    rule.write_text(FILES["doubt.py"].replace("(-z)", "z"))
    assert project.would_train(**CONFIG) == (0, 1, 1)


def test_the_page_lists_every_hook_output_and_declaration():
    helpers = {"adam", "by_domain", "held_values", "unoptimized"}
    hooks = {
        f"{name}({', '.join(inspect.signature(function).parameters)})"
        for name, function in vars(Method).items()
        if inspect.isfunction(function) and not name.startswith("_") and name not in helpers
    }
    assert set(re.findall(r"^\| `(\w+\(self.*?\))` \|", PAGE, re.M)) == hooks
    assert all(f"\n| `{name}` |" in PAGE for name in [*Outputs._fields, *ATTRIBUTES])
    assert len(FILES["hints.py"].splitlines()) < 40


@pytest.mark.parametrize(
    ("source", "config", "message"),
    [
        (None, {"methods": ["mine.py"]}, "mine.py can't be read"),
        ("class A(Method:", {"methods": ["mine.py"]}, "mine.py, line 1"),
        ("class A: pass", {"methods": ["mine.py"]}, "has 0 classes"),
        ("class A(KD): pass\nclass B(KD): pass", {"methods": ["mine.py"]}, "has 2 classes"),
        ("class A(Method):\n class Options:\n  x = 1", {"methods": ["mine.py"]}, "line 3"),
        ("class A(Method):\n class Options:\n  x: int = 0.5", {"methods": ["mine.py"]}, "line 3"),
        ("class A(Method):\n class Options:\n  lr: float = 1", {"methods": ["mine.py"]}, "taken"),
        (FILES["doubt.py"], {"algorithms": ["mine.py"]}, "belongs in `methods`"),
        (FILES["vrex.py"], {"methods": [{"method": "mine.py", "penalt": 1}]}, "mean 'penalty'"),
        (FILES["vrex.py"], {"methods": [{"method": "mine.py", "penalty": "x"}]}, "valid number"),
    ],
)
def test_a_mistake_is_named_before_any_job(tmp_path, monkeypatch, source, config, message):
    monkeypatch.chdir(tmp_path)
    if source:
        (tmp_path / "mine.py").write_text(source)
    with pytest.raises(UserError, match=message):
        read_experiment({"datasets": ["pacs"], **config})

"""Committed results, which every later release must read. pacs-quick is in format 1.

They test reading only. `test_numerics.py` and `test_training.py` test what training computes.
"""

import csv
import shutil

import pytest
import yaml
from project import CHECKOUT

from readout_kd.analysis import report
from readout_kd.analysis.results import Results
from readout_kd.config.experiment import read_experiment

CONFIG = yaml.safe_load((CHECKOUT / "config/pacs-quick.yaml").read_text())
STORED = CHECKOUT / "results/pacs-quick"


@pytest.fixture
def results(tmp_path, monkeypatch):
    derived = shutil.ignore_patterns("*.safetensors", "summary", "tables", "figures")
    shutil.copytree(STORED, tmp_path / "results/pacs-quick", ignore=derived)
    monkeypatch.chdir(tmp_path)
    return Results(read_experiment(CONFIG))


def test_they_open_whole_and_give_the_committed_tables(results, monkeypatch):
    assert not results.problems()
    monkeypatch.setattr(report, "FIGURES", ())
    report.write_report(CONFIG)
    for name in ("summary/runs.csv", "tables/table07.csv", "tables/claims.csv"):
        assert (results.plan.root / name).read_text() == (STORED / name).read_text()


def test_the_report_says_that_other_code_made_them(results):
    assert "40 of these 40 runs were made by other code" in results.status.notices[0]


@pytest.mark.parametrize("name", ["best-cpu", "pacs-claims"])
def test_those_in_later_formats_are_of_the_shipped_configs(name, monkeypatch):
    config = {"name": name} | yaml.safe_load((CHECKOUT / f"config/{name}.yaml").read_text())
    monkeypatch.chdir(CHECKOUT)
    results = Results(read_experiment(config))
    assert results.records
    assert not results.problems()


def test_recorded_accuracies_follow_from_the_stored_predictions(results):
    with (STORED / "summary/runs.csv").open() as file:
        listed = [float(row["test_acc"]) for row in csv.DictReader(file)]
    saved = [results.predictions(run) for run in results.records.values()]
    found = [100 * (one["test_prediction"] == one["test_label"]).mean() for one in saved]
    assert found == pytest.approx(listed, abs=1e-4)

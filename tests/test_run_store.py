"""The run store under kills, and what planning reads. The runs are made up."""

import json
import os
import shutil
import sys
from itertools import count
from pathlib import Path

import pytest
from support import write_dataset

from benchmarks.made_up_runs import finish, planned
from readout_kd.plan.arrange import arrange
from readout_kd.runs import live
from readout_kd.runs.prune import prune

CONFIG = {
    "name": "x",
    "datasets": [{"name": "shapes", "path": "../images"}],
    "held_out": ["a"],
    "seeds": [0],
    "image_size": 16,
    "teachers": [{"model": "test_resnet", "weights": "random"}],
    "student": {"model": "test_resnet", "weights": "random"},
    "algorithms": ["erm", "coral"],
    "methods": ["kd"],
}
SMOKE = CONFIG | {"train": {"steps": 2}, "algorithms": ["erm"]}
CHANGES_FILES = {"os.rename", "os.remove", "os.rmdir", "os.link", "shutil.copyfile"}


@pytest.fixture(autouse=True)
def working_folder(tmp_path, monkeypatch):
    write_dataset(tmp_path / "images", "abc", per_class=2)
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    finish(CONFIG)
    live.forget_wanted(Path("results/x"))


def in_a_child(action, on_event):
    """Returns its exit status. A hook can't be removed, so it mustn't be this process's."""
    if child := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    try:
        sys.addaudithook(on_event)
        action()
        os._exit(0)
    finally:
        os._exit(1)


def killed_at_each_step(action):
    """Yields after each kill, starting each time from the folder as it is now."""
    shutil.copytree("results", "../start")
    for last in count(1):
        shutil.rmtree("results")
        shutil.copytree("../start", "results")
        steps = count(1)

        def kill(event, _, steps=steps, last=last):
            if event in CHANGES_FILES and next(steps) == last:
                os._exit(9)

        if (status := in_a_child(action, kill)) == 0:
            assert last > 5
            return
        assert status == 9
        yield


def results_of(config):
    """Each run's files, if nothing is left to train."""
    jobs = planned(config)
    assert not [job.work.spec for job in jobs.for_runs.values() if job.work]
    status = jobs.status
    assert all(status.find_model(spec) for spec in jobs.plan.runs)
    assert all(record.is_whole(folder) for record, folder in status.runs.values())
    return {spec: record.files for spec, record in status.records.items()}


def as_format_2():
    """As an experiment is before its first run under a release with a store."""
    for path in Path("results/x").rglob("run.json"):
        record = json.loads(path.read_text())
        (home,) = Path("results/_runs").glob(f"*/{record.pop('id')}")
        if not path.with_name("model.safetensors").exists():
            shutil.copy(home / "model.safetensors", path.parent)
        path.write_text(json.dumps(record | {"format": 2}))
    shutil.rmtree("results/_runs")


@pytest.mark.parametrize("stored", [True, False])
def test_a_kill_while_other_runs_replace_them_loses_none(stored):
    before = results_of(CONFIG)
    if not stored:
        as_format_2()
    for _ in killed_at_each_step(lambda: finish(SMOKE)):
        assert results_of(CONFIG) == before


def test_a_kill_while_they_come_back_loses_neither_set():
    before = results_of(CONFIG)
    finish(SMOKE)
    smoke = results_of(SMOKE)
    for _ in killed_at_each_step(lambda: finish(CONFIG)):
        assert (results_of(CONFIG), results_of(SMOKE)) == (before, smoke)


def test_pruning_after_such_a_kill_spares_what_was_coming_back():
    before = results_of(CONFIG)
    finish(SMOKE)
    live.forget_wanted(Path("results/x"))
    for _ in killed_at_each_step(lambda: arrange(planned(CONFIG).status)):
        if live.wanted(Path("results/x")):
            list(prune(delete=True, unselected=False))
        assert results_of(CONFIG) == before


def test_a_kill_while_pruning_harms_no_current_run_and_leaves_no_half_run():
    finish(SMOKE)
    live.forget_wanted(Path("results/x"))
    smoke = results_of(SMOKE)
    for _ in killed_at_each_step(lambda: list(prune(delete=True, unselected=False))):
        assert results_of(SMOKE) == smoke
        assert all(record.is_whole(home) for record, home in planned(CONFIG).status.runs.values())
        list(prune(delete=True, unselected=False))
        assert len(list(Path("results/_runs").rglob("model.safetensors"))) == len(smoke)


def test_runs_that_the_config_drops_leave_its_folders_and_come_back():
    def shown():
        return sorted(
            str(path.parent) for path in Path("results/x").rglob("*.json") if "seed" in str(path)
        )

    before = shown()
    finish(CONFIG | {"seeds": [1]})
    assert shown() == [path.replace("seed0", "seed1") for path in before]
    assert not list(Path("results/x").rglob("seed0"))
    results_of(CONFIG)


@pytest.mark.parametrize(("keep", "models"), [(True, 3), (False, 2)])
def test_unselected_teachers_keep_their_weights_unless_told_not_to(keep, models):
    config = CONFIG | {"seeds": [1], "resources": {"keep_unselected": keep}}
    finish(config)
    assert len(list(Path("results/_runs").glob("*seed1/*/model.safetensors"))) == models
    assert len(list(Path("results/x").rglob("model.safetensors"))) == 2
    assert not planned(config).for_runs


def test_a_file_system_without_hard_links_gets_copies(monkeypatch):
    def refuse(*_):
        raise PermissionError

    monkeypatch.setattr(Path, "hardlink_to", refuse)
    finish(SMOKE)
    assert {path.stat().st_nlink for path in Path("results/x").rglob("*.safetensors")} == {1}
    results_of(SMOKE)


def test_planning_reads_no_predictions_and_no_weights():
    def fail_on_reading(event, arguments):
        if event == "open" and str(arguments[0]).endswith((".npz", ".safetensors")):
            os._exit(9)

    assert in_a_child(lambda: planned(CONFIG).for_runs, fail_on_reading) == 0
    assert in_a_child(lambda: results_of(CONFIG), fail_on_reading) == 9

"""No finished run is lost, repeated or mislabelled. Counts are of (teachers, outputs, students)."""

import json
import os
import re
import shutil
import signal
import time

import pytest
import timm
from project import CONFIG, MODEL, Project, trained
from safetensors.torch import save_file
from support import write_dataset

NOTHING, EVERYTHING = (0, 0, 0), (2, 1, 2)
MINE = """
from readout_kd.methods import kd
from helper import SCALE

class Mine(kd.KD):
    def loss(self, batch):
        return SCALE * super().loss(batch)
"""
SLOW = """
import os, time
from readout_kd.methods.erm import ERM

class Slow(ERM):
    def loss(self, batch):
        open("pid", "w").write(str(os.getpid()))
        while not os.path.exists("go"):
            time.sleep(0.05)
        return super().loss(batch)
"""
TAUGHT = {"methods": ["erm", "mine.py"]}
FINAL = {"methods": ["erm"], "teachers": [], "final": True}
KEPT = ("students/**/*", "teachers/**/*", "export/**/model.*", "export/**/config.json")
APPEND = lambda source: source + "\nEDITED = 1\n"  # noqa: E731


def with_users_method(folder):
    project = Project(folder)
    (folder / "mine.py").write_text(MINE)
    (folder / "helper.py").write_text("SCALE = 1\n")
    return project


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    project = with_users_method(tmp_path_factory.mktemp("finished") / "project")
    assert trained(project.run(**TAUGHT)) == 4
    return project


@pytest.fixture
def project(finished, tmp_path):
    return finished.copy(tmp_path / "copy")


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("exported") / "project")
    project.run(**FINAL)
    return project


def test_a_smoke_test_a_diverging_edit_and_another_dataset_replace_nothing(exported, tmp_path):
    project = exported.copy(tmp_path / "copy")
    before = project.files(*KEPT)
    write_dataset(project.folder / "other", [*CONFIG["held_out"], "b"], ["nut", "bolt"], seed=1)
    other = [{"name": CONFIG["datasets"][0]["name"], "path": "other"}]
    project.run(fails=True, **FINAL, train=CONFIG["train"] | {"lr": 1e30})
    assert not project.files("export/**/*")
    assert "Training diverged" in (project.results / "report.html").read_text()
    assert trained(project.run(**FINAL, datasets=other)) == 2
    assert "nut" in next(project.results.glob("export/*/*/README.md")).read_text()

    assert project.would_train(**FINAL) == NOTHING
    output = project.run(**FINAL)
    assert "rule train_" not in output
    assert "came back from the store: 2" in output
    assert "Superseded runs in results/_runs: 4" in output
    assert project.files(*KEPT) == before
    assert "nut" not in next(project.results.glob("export/*/*/README.md")).read_text()

    stored = sorted(project.folder.glob("results/_runs/**/run.json"))
    assert re.search(r"4 × my \$set: student test_resnet, erm, 12 steps", project.cli("prune"))
    assert sorted(project.folder.glob("results/_runs/**/run.json")) == stored
    assert "Deleted" in project.cli("prune", "--yes")
    assert len(list(project.folder.glob("results/_runs/**/run.json"))) == 2
    assert len(list(project.folder.glob("results/_runs/exports/*"))) == 1
    assert project.files(*KEPT) == before
    assert project.would_train(**FINAL, datasets=other) == (0, 0, 2)


def test_a_card_describes_the_model_beside_it(exported, tmp_path):
    project = exported.copy(tmp_path / "copy")
    (export,) = project.results.glob("export/*/erm")
    # At this rate the settings as given lose to a random draw, which replaces it.
    still = FINAL | {"held_out": ["b"], "train": CONFIG["train"] | {"lr": 1e30}}
    project.run("export", **still, trials=2)
    (trial,) = project.results.glob("students/*/_all/*/erm.trial1/model.safetensors")
    assert (export / "model.safetensors").read_bytes() == trial.read_bytes()

    assert trained(project.run(**FINAL)) == 0
    (own,) = project.results.glob("students/*/_all/*/*/model.safetensors")
    assert own.parent.name == "erm"
    assert (export / "model.safetensors").read_bytes() == own.read_bytes()
    assert (export / "README.md").read_text() == (
        next(exported.results.glob("export/*/erm/README.md")).read_text()
    )


def test_experiments_share_equal_runs_whatever_their_labels(project):
    winner = project.records()["student mine"]["selected"]
    (loser,) = {"erm", "coral"} - {winner}
    relabelled = {
        "name": "other",
        "teachers": [MODEL | {"label": "big"}],
        "methods": [{"method": "erm", "label": "plain"}, "mine.py"],
    }
    assert "rule train_" not in project.run(**relabelled)
    (shared,) = project.folder.glob("results/other/students/*/*/*/mine@big")
    assert json.loads((shared / "run.json").read_text())["settings"]["teacher"] == "big"
    assert (shared / "model.safetensors").stat().st_nlink == 2

    pinned = TAUGHT | {"name": "pinned", "teachers": [MODEL | {"pin": loser}]}
    assert project.would_train(**pinned) == (0, 1, 1)
    project.cli("prune", "--yes")
    assert project.would_train(**pinned) == (0, 1, 1)
    project.cli("prune", "--yes", "--unselected")
    assert project.would_train(**pinned) == (1, 1, 1)
    assert project.would_train(**TAUGHT) == NOTHING


def test_an_experiments_folder_is_whole_without_the_store(project):
    shutil.rmtree(project.folder / "results/_runs")
    assert project.would_train(**TAUGHT) == NOTHING
    next(project.results.glob("students/*/*/*/erm/history.csv")).write_text("step\n")
    next(project.results.glob("students/*/*/*/mine@*/model.safetensors")).unlink()
    assert project.would_train(**TAUGHT) == (0, 1, 2)


def test_a_damaged_file_comes_back_unless_the_stores_is_damaged_too(project):
    before = project.files(*KEPT)
    next(project.results.glob("students/*/*/*/erm/predictions.npz")).write_text("cut")
    (model,) = project.results.glob("students/*/*/*/mine@*/model.safetensors")
    model.unlink()
    assert "rule train_" not in project.run(**TAUGHT)
    assert project.files(*KEPT) == before
    model.write_bytes(b"through the link")
    model.unlink()
    assert project.would_train(**TAUGHT) == (0, 1, 1)


@pytest.mark.parametrize(
    ("file", "edit", "expected"),
    [
        ("methods/kd.py", lambda source: source + '\n# A comment.\n"""A note."""\n', NOTHING),
        (
            "runtime/device.py",
            lambda source: source.replace('log.info("', 'log.info("So: '),
            NOTHING,
        ),
        ("methods/mmd.py", APPEND, NOTHING),
        ("analysis/claims.py", APPEND, NOTHING),
        ("methods/kd.py", APPEND, (0, 1, 1)),
        ("methods/alignment.py", APPEND, (1, 1, 1)),
        ("spec/settings.py", lambda source: source.replace("(step + 1) /", "step /"), EVERYTHING),
        ("datasets/prepare.py", APPEND, EVERYTHING),
        ("datasets/terra.py", APPEND, EVERYTHING),
    ],
)
def test_an_edit_redoes_the_runs_that_import_it(project, tmp_path, file, edit, expected):
    project.use_edited_code(tmp_path / "clone", file, edit)
    assert project.would_train(**TAUGHT) == expected


def test_an_edit_to_a_users_helper_redoes_their_method(project):
    (project.folder / "helper.py").write_text("SCALE = 1  # As it was.\n")
    assert project.would_train(**TAUGHT) == NOTHING
    (project.folder / "helper.py").write_text("SCALE = 2\n")
    assert project.would_train(**TAUGHT) == (0, 1, 1)


def test_an_edit_to_the_digits_draws_them_again_and_redoes_their_runs(tmp_path):
    project = Project(tmp_path / "project")
    digits = {"datasets": ["digits"], "held_out": ["mnist"], "teachers": [], "methods": ["erm"]}
    project.run(**digits)
    shutil.rmtree(project.folder / "resources")
    assert project.would_train(**digits | {"seeds": [0, 1]}) == (0, 0, 1)
    assert "train_student" not in project.run(**digits)
    project.use_edited_code(tmp_path / "clone", "datasets/digits.py", APPEND)
    assert project.would_train(**digits) == (0, 0, 1)
    assert "rule download" in project.run("-n", **digits)


def test_an_upgrade_retrains_only_the_runs_whose_numbers_it_changes(project, tmp_path):
    def release(file, edit):
        project.use_edited_code(tmp_path / "clone", file, edit)
        assert project.start([project.command()[0], "-m", "readout_kd.runs.lock"]).wait() == 0

    release("train/loop.py", APPEND)
    assert project.would_train(**TAUGHT) == NOTHING
    raised = '\nCHANGES[99] = lambda spec: (spec.role, spec.method) == ("student", "erm")\n'
    release("runs/versions.py", lambda source: source + raised)
    assert project.would_train(**TAUGHT) == (0, 0, 1)


def test_a_run_records_the_code_that_it_ran(tmp_path):
    """Each job edits the helper as it trains, so the next one starts from other code."""
    project = with_users_method(tmp_path / "project")
    (project.folder / "mine.py").write_text(
        MINE.replace("kd.KD", "erm.ERM").replace("import kd", "import erm")
        + "\n    def predict(self, images):\n"
        + "        open('helper.py', 'w').write('SCALE = 3.5')\n"
        + "        return super().predict(images)\n"
    )
    changes = {"methods": ["mine.py"], "teachers": [], "seeds": [0, 1]}
    output = project.start(project.command("--cores", "1", **changes)).communicate()[0]
    assert trained(output) == 2
    # The report doesn't pair the two, and the workflow doesn't end as if all were well.
    assert [run["seed"] for run in project.runs()] == ["1"]
    assert re.search("seed0/mine: made by other code", output)
    assert not (project.results / "summary/status.txt").exists()
    for scale, stale in {"1": "seed1", "3.5": "seed0"}.items():
        (project.folder / "helper.py").write_text(f"SCALE = {scale}")
        assert re.findall(r"output: .*/(seed\d)/mine", project.run("-n", **changes)) == [stale]


def test_the_report_says_when_all_its_runs_are_of_other_code(project, tmp_path):
    project.use_edited_code(tmp_path / "clone", "train/loop.py", APPEND)
    project.run("figures", **TAUGHT)
    assert len(project.runs()) == 4
    assert (
        "4 of these 4 runs were made by other code" in (project.results / "report.html").read_text()
    )


def test_pretrained_weights_are_part_of_a_run(tmp_path):
    def publish():
        save_file(timm.create_model("test_resnet").state_dict(), weights)

    project = Project(tmp_path / "project")
    (
        weights := project.folder / "resources/weights/test_resnet.r160_in1k.safetensors"
    ).parent.mkdir(parents=True)
    changes = {"student": weights.stem, "teachers": [], "methods": ["erm"]}
    publish()
    project.run(**changes)
    weights.unlink()
    assert project.would_train(**changes) == NOTHING
    publish()
    assert project.would_train(**changes) == (0, 0, 1)


def wait_for(condition, process):
    while not condition():
        assert process.poll() is None, process.communicate()[0]
        time.sleep(0.05)


def test_a_live_copy_is_respected_and_a_dead_one_is_not(tmp_path):
    project = Project(tmp_path / "project")
    (project.folder / "slow.py").write_text(SLOW)
    slow, pid = {"methods": ["slow.py"], "teachers": []}, project.folder / "pid"
    with (tmp_path / "output").open("w") as output:
        first = project.start(project.command("--cores", "1", **slow), output)
    try:
        wait_for(lambda: pid.exists() and pid.read_text(), first)
        assert "Another command is still working" in project.run(fails=True, **slow)
        assert "Another command is still working" in project.cli("prune", "--yes", fails=True)
        assert trained(project.run(name="second", methods=["erm"], teachers=[])) == 1
    finally:
        first.kill()
        if pid.exists():
            os.kill(int(pid.read_text()), signal.SIGKILL)
    first.wait()
    (project.folder / "go").touch()
    assert trained(project.run(**slow)) == 1


def test_a_cluster_job_does_not_look_at_the_dataset(project):
    (folder,) = project.results.glob("students/*/*/*/erm")
    dataset, held_out, _, _ = folder.parts[-4:]
    shutil.rmtree(project.images)
    job = f"train_student:dataset={dataset},held_out={held_out},seed=0,run=erm"
    on_a_node = ("--target-jobs", job, "--allowed-rules", "train_student", "--mode", "remote")
    assert "already done" in project.run(*on_a_node, "--force", **TAUGHT)

"""The workflow as users run it. Counts are of (teachers, teacher outputs, students)."""

import json
import os
import re
import shutil
import zipfile

import pytest
import timm
from project import CHECKOUT, CONFIG, MODEL, Project
from safetensors import safe_open
from safetensors.torch import save_file

NOTHING, EVERYTHING = (0, 0, 0), (2, 2, 3)
PICKY = """
from readout_kd.methods.erm import ERM

class Picky(ERM):
    def loss(self, batch):
        raise RuntimeError("no")
"""


def without_torch(folder):
    (folder / "torch").mkdir(parents=True)
    (folder / "torch/__init__.py").write_text("raise SystemExit('torch was imported')")
    return {"PYTHONPATH": f"{folder}{os.pathsep}{CHECKOUT / 'src'}"}


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    root = tmp_path_factory.mktemp("finished")
    project = Project(root / "project")
    project.output = project.run()
    return project


@pytest.fixture
def project(finished, tmp_path):
    return finished.copy(tmp_path / "copy")


def test_a_run_leaves_the_documented_files(finished):
    assert [(run["role"], run["method"], run["teacher"]) for run in finished.runs()] == [
        *[("teacher", "erm", ""), ("teacher", "coral", ""), ("student", "erm", "")],
        *[("student", "kd", "test_resnet"), ("student", "kd_f_adj", "test_resnet")],
    ]
    for pattern in [
        "report.html",
        "data/*.json",
        "data/*.png",
        "tables/table02.tex",
        "figures/figure2*.pdf",
    ]:
        assert list(finished.results.glob(pattern)), pattern
    # The losing teacher's weights and the used teacher outputs are gone.
    weights = sorted(path.parent.name for path in finished.results.rglob("*.safetensors"))
    winner = finished.records()["student kd"]["selected"]
    assert weights == sorted([winner, "erm", "kd@test_resnet", "kd_f_adj@test_resnet"])
    assert len(list(finished.results.rglob("predictions.npz"))) == 5
    assert (
        len(
            {
                path.stat().st_mode
                for path in finished.results.glob("students/**/[!.]*.[jns]*")
                if path.is_file()
            }
        )
        == 1
    )
    with safe_open(next(finished.results.glob("students/**/model.safetensors")), "pt") as file:
        assert json.loads(file.metadata()["readout_kd"])["classes"] == ["1", "10", "2"]


def test_a_second_run_does_nothing(finished):
    assert "Nothing to be done" in finished.run()


def test_the_report_of_snakemake_itself(finished, tmp_path):
    finished.run("--report", str(tmp_path / "report.zip"))
    assert any(
        name.endswith("runs.csv") for name in zipfile.ZipFile(tmp_path / "report.zip").namelist()
    )


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, NOTHING),
        (
            {
                "train": dict(reversed(CONFIG["train"].items())),
                "methods": ["KD", "kd_f_adj", "erm"],
            },
            NOTHING,
        ),
        ({"resources": {"threads": 2, "gpu": False}}, NOTHING),
        ({"seeds": [0, 1]}, EVERYTHING),
        ({"methods": [*CONFIG["methods"], "kd_constant"]}, (0, 1, 1)),
        ({"methods": ["erm", {"method": "kd", "temperature": 2}, "kd_f_adj"]}, (0, 1, 1)),
        ({"student": MODEL | {"lr": 0.01}}, (0, 2, 3)),
        ({"teachers": [MODEL | {"lr": 0.01}]}, (2, 2, 2)),
        ({"train": CONFIG["train"] | {"steps": 7}}, EVERYTHING),
    ],
)
def test_a_config_change_redoes_what_it_affects(project, changes, expected):
    assert project.would_train(**changes) == expected


@pytest.mark.parametrize("change", ["add", "replace", "remove", "relabel"])
def test_changed_images_redo_everything(project, change):
    project.run("data")
    first, second = project.images / "b/1/0.png", project.images / "b/2/0.png"
    status = first.stat()
    if change == "add":
        shutil.copy(first, first.with_name("new.png"))
    elif change == "replace":
        first.write_bytes(second.read_bytes()[: status.st_size].ljust(status.st_size))
        os.utime(first, ns=(status.st_atime_ns, status.st_mtime_ns))
    else:
        first.unlink() if change == "remove" else first.rename(second.with_name("moved.png"))
    assert project.would_train() == EVERYTHING


def test_a_diverged_teacher_fails_the_workflow_but_holds_nothing_up(project):
    before = project.records()
    wild = {"algorithms": ["erm", "coral", {"algorithm": "erm", "label": "wild", "lr": 1e30}]}
    output = project.run(fails=True, **wild)
    assert re.search("wild: Training diverged: its loss became NaN", output)
    assert [run["val_acc"] for run in project.runs() if run["method"] == "wild"] == [""]
    # The winner is the same, so the students' jobs found nothing to do.
    assert output.count("already done") == 2
    assert {name: project.records()[name] for name in before} == before
    assert project.would_train(**wild) == NOTHING


def test_one_failed_job_stops_no_other_and_is_all_that_is_left(project):
    (project.folder / "picky.py").write_text(PICKY)
    changes = {"methods": ["picky.py", "mixup"]}
    project.run(fails=True, **changes)
    assert list(project.results.glob("students/*/*/seed0/mixup/run.json"))
    assert project.would_train(**changes) == (0, 0, 1)


def test_a_forced_job_really_trains_again(project):
    target = next(project.results.glob("students/*/*/*/erm/run.json")).relative_to(project.folder)
    assert "Validation" in project.run(str(target), "--force")
    assert project.would_train("--forcerun", "train_student") == (0, 2, 3)
    assert project.would_train("--forcerun", "train_teacher") == (2, 2, 2)
    assert project.would_train("--forcerun", "report")[0] == 0


def test_a_users_weights_file(project):
    def write_weights():
        save_file(timm.create_model("test_resnet").state_dict(), project.folder / "w.safetensors")

    changes = {"student": MODEL | {"weights": "w.safetensors"}, "teachers": [], "methods": ["erm"]}
    assert "there is no file" in project.run("-n", fails=True, **changes)
    write_weights()
    project.run(**changes)
    assert project.would_train(**changes) == NOTHING
    write_weights()
    assert project.would_train(**changes) == (0, 0, 1)


def test_figures_need_only_the_small_result_files(project, tmp_path):
    expected = (project.results / "tables/table03.csv").read_text()
    for folder in (
        project.images,
        project.folder / "resources",
        *(project.results / n for n in ("tables", "figures", "summary", "logs")),
    ):
        shutil.rmtree(folder)
    for path in [*project.results.rglob("*.safetensors"), project.results / "report.html"]:
        path.unlink()
    project.environment = without_torch(tmp_path / "blocked")
    for _ in range(2):
        assert re.findall(r"^localrule (\w+)", project.run("figures"), re.M) == ["figures"]
    assert (project.results / "tables/table03.csv").read_text() == expected
    assert (project.results / "figures/figure3_weights.png").exists()


def test_the_papers_dry_run_lists_every_job_without_torch(tmp_path):
    project = Project(tmp_path / "project", without_torch(tmp_path / "blocked"))
    process = project.start([*project.command("-n")[:-1], "config/paper.yaml"])
    output = process.communicate()[0]
    assert process.returncode == 0, output[-2000:]
    for rule, count in {
        "train_teacher": 768,
        "select_teacher": 96,
        "teacher_outputs": 192,
        "train_student": 1200,
    }.items():
        assert re.search(rf"^{rule} +{count}$", output, re.M)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"trian": {}}, "unknown key 'trian'. Did you mean 'train'?"),
        ({"held_out": ["bb"]}, "Did you mean 'b'?"),
        ({"student": "test_resnt"}, "Did you mean 'test_resnet'?"),
        ({"datasets": [{"name": "mine", "path": "my images é/b/1"}]}, "class folder"),
    ],
)
def test_a_bad_config_stops_before_any_job(tmp_path, changes, message):
    output = Project(tmp_path / "project").run(fails=True, **changes)
    assert message in output
    assert not re.search("Traceback|localrule|Exception", output), output


def test_an_unreadable_image_stops_all_training_and_is_named_last(tmp_path):
    project = Project(tmp_path / "project")
    (project.images / "b/1/empty.jpg").touch()
    output = project.run(fails=True)
    assert "b/1/empty.jpg: the file is empty" in output.rpartition("Failed: ")[2][:300]
    assert "rule train" not in output


def test_a_config_with_a_bom_crlf_and_overrides(project):
    command = project.command("-n")
    path = project.folder / "x.yaml"
    path.write_text("\ufeff" + path.read_text().replace("0.001", "1e-3"), newline="\r\n")
    output = project.start([*command, "--config", "seeds=[0,1]"]).communicate()[0]
    assert re.search(r"^train_student +3$", output, re.M), output

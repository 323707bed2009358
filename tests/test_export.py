"""Final models and exports, used as their cards say, in processes that don't import us."""

import csv
import io
import json
import re
import shutil
import subprocess
import sys
from statistics import fmean

import numpy as np
import pytest
import timm
from PIL import Image
from project import CHECKOUT, CONFIG, HELD_OUT, Project
from safetensors.numpy import load_file
from scipy.special import softmax

from readout_kd.datasets.source import Source
from readout_kd.util.names import slug

SETTINGS = {
    "final": True,
    "held_out": [HELD_OUT, "b"],
    "algorithms": ["erm"],
    "methods": [{"method": "kd", "feature_weight": 1}],
    "train": CONFIG["train"]
    | {"steps": 40, "eval_every": 20, "lr": 1e-2, "freeze_bn": False, "average": 0.1},
}
DATASET = slug("my $set")


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("export") / "project")
    project.run(**SETTINGS)
    project.export = project.results / "export" / DATASET / "kd@test_resnet"
    project.final = project.results / "students" / DATASET / "_all/seed0/kd@test_resnet"
    return project


def stored(project, run, split):
    """The paths of a run's images, and its logits for them."""
    saved, samples = np.load(run / "predictions.npz"), Source("x", project.images).listing.samples
    paths = [str(project.images / samples[row].name) for row in saved[f"{split}_row"]]
    return paths, saved[f"{split}_logits"].astype(float)


def follow_card(export, runtime, paths):
    reading, *runs = re.findall(r"```python\n(.*?)```", (export / "README.md").read_text(), re.S)
    (run,) = [code for code in runs if f"import {runtime}" in code]
    blocked = "import sys; sys.modules['readout_kd'] = None"
    script = "\n".join([blocked, f"paths = {paths!r}", reading, run, "print(logits.tolist())"])
    return json.loads(subprocess.check_output([sys.executable, "-c", script], cwd=export))


@pytest.mark.parametrize("runtime", ["timm", "onnxruntime"])
def test_the_cards_code_gives_the_stored_predictions(project, runtime):
    paths, logits = stored(project, project.final, "val")
    assert len(set(logits.argmax(1))) > 1
    found = follow_card(project.export, runtime, paths)
    np.testing.assert_allclose(found, logits, atol=2e-3, rtol=2e-3)


@pytest.mark.parametrize("name", ["", "model.onnx", "model.safetensors"])
def test_predict_gives_them_too(project, name):
    paths, logits = stored(project, project.final, "val")
    command = [sys.executable, "-c", "from readout_kd.cli import main; main()", "predict"]
    printed = subprocess.check_output([*command, project.export / name, *paths], text=True)
    rows = list(csv.DictReader(io.StringIO(printed)))
    assert [row["class"] for row in rows] == [["1", "10", "2"][i] for i in logits.argmax(1)]
    about = json.loads((project.export / "config.json").read_text())["readout_kd"]
    temperature = about["temperature"]
    probabilities = [float(row["probability"]) for row in rows]
    np.testing.assert_allclose(probabilities, softmax(logits / temperature, 1).max(1), atol=5e-3)


def test_timms_own_transform_reads_images_as_training_did(project):
    paths, logits = stored(project, project.final, "val")
    model = timm.create_model(f"local-dir:{project.export}", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    found = [model(transform(Image.open(path))[None])[0].tolist() for path in paths]
    np.testing.assert_allclose(found, logits, atol=2e-3, rtol=2e-3)
    assert model.pretrained_cfg["label_names"] == ["1", "10", "2"]


def test_an_export_holds_a_plain_students_tensors_and_no_local_path(project):
    plain = timm.create_model("test_resnet", num_classes=3)
    shapes = {k: v.shape for k, v in load_file(project.export / "model.safetensors").items()}
    assert shapes == {name: tuple(value.shape) for name, value in plain.state_dict().items()}
    count = sum(parameter.numel() for parameter in plain.parameters())
    assert f"| Parameters | {count:,} |" in (project.export / "README.md").read_text()
    for file in project.export.iterdir():
        for folder in (CHECKOUT, project.folder, sys.prefix):
            assert str(folder).encode() not in file.read_bytes()


def test_the_final_model_saw_every_domain_and_expects_the_folds_mean(project):
    saved = np.load(project.final / "predictions.npz")
    assert set(saved["val_domain"]) == {0, 1, 2}
    assert "test_label" not in saved
    students = {run["held_out"]: run for run in project.runs() if run["role"] == "student"}
    assert students.pop("")["test_acc"] == ""
    expected = fmean(float(run["test_acc"]) for run in students.values())
    with (project.results / "tables/final_models.csv").open() as file:
        (row,) = csv.DictReader(file)
    assert float(row["Expected on a new domain (%)"]) == pytest.approx(expected, abs=1e-3)
    card = re.sub(" +", " ", (project.export / "README.md").read_text())
    assert f"**Expected accuracy on a new domain: {expected:.1f}% (95% interval" in card
    assert f"| b | 20 | {float(students['b']['test_acc']):.1f} |" in card
    assert r"| a\_b \& 50% {x} |" in card


def test_a_second_run_does_nothing(project):
    output = project.run(**SETTINGS)
    assert "Nothing to be done" in output
    *_, summary = output.partition("my $set: ")
    assert "Expected accuracy on a new domain" in summary
    assert summary.endswith(
        f"Next: readout-kd predict 'results/my é/export/{DATASET}/kd@test_resnet' IMAGES\n"
    )


def test_without_final_models_the_folds_students_are_exported(project, tmp_path):
    copy = Project(shutil.copytree(project.folder, tmp_path / "copy"))
    output = copy.run("export", **SETTINGS | {"final": False, "held_out": ["b"]})
    assert "rule train_" not in output
    place = f"{DATASET}/b/seed0/kd@test_resnet"
    paths, logits = stored(copy, copy.results / "students" / place, "test")
    found = follow_card(copy.results / "export" / place, "onnxruntime", paths)
    np.testing.assert_allclose(found, logits, atol=2e-3, rtol=2e-3)

"""`fit`, `evaluate`, `predict` and the Python API on its output, with a tiny network."""

import csv
import io
import json
import re
import shutil
import signal
import subprocess
import sys
import time
import zipfile
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import save_file
from scipy.special import softmax
from sklearn import metrics
from support import write_dataset
from test_export import follow_card

import readout_kd
from readout_kd.batches.store import ImageStore
from readout_kd.deploy import int8
from readout_kd.deploy.export import export_model

CLASSES = ["<b>bars", "=dots", "rows & more"]
# The real command, on a network that needs no download.
SMALL = """
from readout_kd.recipe import budget, settings
settings.STUDENT = {{"model": "test_vit", "weights": {weights!r}}}
settings.IMAGE_SIZE, budget.MAX_FOLDS = 32, 2
from readout_kd.recipe import command
if not {timed}:
    command.measure_machine = lambda *_: budget.Machine(2, 1, 1, 0.1, 0.05)
from readout_kd.cli import main
main()
"""


def start(root, *arguments, timed=False):
    script = SMALL.format(weights=str(root / "start.safetensors"), timed=timed)
    command = [sys.executable, "-c", script, *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(command, cwd=root, text=True, **pipes)


def command(root, *arguments, status=0, timed=False):
    process = start(root, *arguments, timed=timed)
    printed, errors = process.communicate()
    assert process.returncode == status, printed + errors
    return printed if status == 0 else errors


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("fit")
    torch.manual_seed(0)
    save_file(timm.create_model("test_vit", img_size=32).state_dict(), root / "start.safetensors")
    # Named like a benchmark, though it is no copy of one.
    write_dataset(root / "PACS", ["a", "b", "c"], CLASSES, per_class=12)
    write_dataset(root / "new", ["d", "e"], CLASSES, per_class=5, seed=1)
    (root / "printed.txt").write_text(command(root, "fit", "PACS", "--out", "my fit", timed=True))
    return root


@pytest.fixture(scope="module")
def model(root):
    return readout_kd.load(root / "my fit")


def test_fit_ends_with_the_result_that_the_report_and_the_card_give(root):
    printed, out = (root / "printed.txt").read_text(), root / "my fit"
    assert len(printed.splitlines()) <= 40
    assert "Next: readout-kd predict 'my fit' IMAGES" in printed
    (headline,) = re.findall(r"Expected accuracy on a new domain: .*\)\.", printed)
    assert all(headline in (out / name).read_text() for name in ("report.html", "model/README.md"))
    page = (out / "report.html").read_text()
    assert "<b>bars" not in page and "Claims" not in page
    drawn = {path.stem.partition("_")[0] for path in out.glob("results/fit/figures/*.png")}
    assert {"confusion", "latency"} <= drawn and "learning" not in drawn


def test_the_same_command_trains_nothing_and_an_edit_is_followed_and_never_lost(root, tmp_path):
    out = shutil.copytree(root / "my fit", tmp_path / "out")
    before = (out / "model/model.onnx").read_bytes()
    assert "Every run is done already" in command(root, "fit", "PACS", "--out", out)
    assert "rule train_" not in (out / "fit.log").read_text()
    assert (out / "model/model.onnx").read_bytes() == before

    edited = (out / "config.yaml").read_text().replace("final: best", "final: false")
    (out / "config.yaml").write_text(edited)
    assert "needs one dataset and `final: best`" in command(
        root, "fit", "PACS", "--out", out, status=1
    )

    process = start(root, "fit", "PACS", "--out", out, "--seed", "1")
    while process.poll() is None and "rule train_" not in (out / "fit.log").read_text():
        time.sleep(0.1)
    assert "still working" in command(root, "fit", "PACS", "--out", out, status=1)
    process.send_signal(signal.SIGINT)
    printed, errors = process.communicate()
    assert (process.returncode, "Give the same command to go on" in errors) == (130, True)
    assert "Traceback" not in printed + errors
    assert (out / "config.edited-1.yaml").read_text() == edited
    assert (out / "model/model.onnx").read_bytes() == before


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["gone"], "There is no folder or file"),
        (["PACS", "--minutes", "0"], "--minutes must be above 0"),
        (["PACS", "--unlabelled", "gone"], "is not a folder with images"),
        (["PACS", "--levels", "domain/klass"], "Did you mean 'class'?"),
        (["PACS", "--out", "taken"], "would replace taken/model"),
    ],
)
def test_a_mistake_is_named_before_anything_is_written(root, arguments, message):
    (root / "taken/model").mkdir(parents=True, exist_ok=True)
    before = sorted(root.glob("*")), sorted(root.glob("taken/*"))
    assert message in command(root, "fit", *arguments, status=1)
    assert (sorted(root.glob("*")), sorted(root.glob("taken/*"))) == before


def test_evaluate_is_scikit_learn_on_predicts_answers_in_any_layout(root, model, tmp_path):
    frame = model.predict(root / "new")
    labels = [Path(path).parent.name for path in frame["path"]]
    found = json.loads(command(root, "evaluate", "my fit", "new", "--json"))
    assert (found["images"], found["trained_on"], list(found["domains"])) == (30, 0, ["d", "e"])
    pair = labels, frame["class"]
    assert found["accuracy"] == pytest.approx(100 * metrics.accuracy_score(*pair))
    assert found["balanced_accuracy"] == pytest.approx(100 * metrics.balanced_accuracy_score(*pair))
    recall = metrics.recall_score(*pair, labels=CLASSES, average=None)
    assert [found["recall"][name] for name in CLASSES] == pytest.approx(100 * recall)

    with zipfile.ZipFile(tmp_path / "new.zip", "w") as archive:
        for path in frame["path"]:
            archive.write(path, Path(path).relative_to(root))
    with (tmp_path / "new.csv").open("w") as file:
        rows = [(path, label.upper()) for path, label in zip(frame["path"], labels, strict=True)]
        csv.writer(file).writerows([("file", "kind"), *rows])
    assert model.evaluate(tmp_path / "new.zip")["recall"] == found["recall"]
    by_table = model.evaluate(tmp_path / "new.csv", columns={"path": "file", "label": "kind"})
    assert by_table["recall"] == found["recall"]


def test_evaluate_says_when_its_images_were_trained_on_or_are_of_unknown_classes(
    root, model, tmp_path
):
    with pytest.warns(UserWarning, match="The model trained on 99 of these 108 images"):
        model.evaluate(root / "PACS")
    write_dataset(tmp_path / "more", ["x"], [CLASSES[0], "waves"], seed=2)
    with pytest.warns(UserWarning) as warned:
        assert model.evaluate(tmp_path / "more")["recall"]["waves"] == 0
    assert any("no class waves" in str(warning.message) for warning in warned)
    with pytest.raises(readout_kd.UserError, match="must have the same names"):
        model.evaluate(root / "new", levels="class/ignore")


def test_with_a_test_split_evaluate_gives_the_reports_figures(root, tmp_path):
    for split, seed in (("train", 0), ("test", 1)):
        write_dataset(tmp_path / "data", [split], CLASSES, per_class=10, seed=seed)
    # Some wrong labels, so that the score isn't simply 100%.
    for number in range(3):
        source = tmp_path / "data/test" / CLASSES[0] / f"{number}.png"
        source.rename(tmp_path / "data/test" / CLASSES[1] / f"wrong{number}.png")
    printed = command(root, "fit", tmp_path / "data", "--out", tmp_path / "out")
    scored = command(root, "evaluate", tmp_path / "out", tmp_path / "data")
    assert "30 images of the test split" in scored
    scores = [re.findall(r"[\d.]+% \(95% interval .*?\)", text) for text in (printed, scored)]
    assert scores[0] == scores[1] and len(scores[0]) == 2
    page = (tmp_path / "out/report.html").read_text()
    assert "wrong0.png</code>" in page and "data:image/jpeg" in page


def test_top_and_a_least_probability(root, model):
    everything = model.predict(root / "new", top=9)
    chances = everything[["probability", "probability_2", "probability_3"]].to_numpy()
    assert chances.sum(1) == pytest.approx(1) and (np.diff(chances) <= 0).all()
    least = float(np.median(chances[:, 0]))
    printed = command(root, "predict", "my fit", "new", "--top", 2, "--min-probability", least)
    rows = list(csv.DictReader(io.StringIO(printed)))
    assert list(rows[0]) == ["path", "class", "probability", "class_2", "probability_2"]
    assert [bool(row["class"]) for row in rows] == list(chances[:, 0] >= least)
    assert "from 0 to 1" in command(
        root, "predict", "my fit", "new", "--min-probability", 90, status=1
    )


def test_an_image_gets_one_answer_however_it_is_given(root, model):
    frame = model.predict(root / "new")
    paths = list(frame["path"])
    alone = [model.predict(path)["probability"].item() for path in paths[:4]]
    assert alone == list(frame["probability"][:4])
    assert list(model.predict(Image.open(path) for path in paths)["probability"]) == list(
        frame["probability"]
    )
    assert model.classes == CLASSES and model.predict([]).empty
    with pytest.raises(readout_kd.UserError, match=r"gone\.png"):
        model.predict([paths[0], "gone.png"])


def test_every_form_of_the_export_gives_the_calibrated_probabilities(root, model):
    export, frame = root / "my fit/model", model.predict(root / "new")
    about = json.loads((export / "config.json").read_text())["readout_kd"]
    assert about["int8"]["float_layers"] < about["int8"]["layers"] and about["temperature"] != 1
    for runtime, found in (
        ("onnxruntime", frame),
        ("timm", readout_kd.load(export / "model.safetensors").predict(root / "new")),
    ):
        logits = np.array(follow_card(export, runtime, list(frame["path"])))
        expected = softmax(logits / about["temperature"], axis=1).max(1)
        np.testing.assert_allclose(found["probability"], expected, atol=0.02)


def test_an_int8_model_that_loses_accuracy_is_not_shipped(root, tmp_path, monkeypatch):
    out, honest = root / "my fit", int8._predictions

    def spoilt(*arguments):
        found = honest(*arguments)
        return found | {"val_prediction": (found["val_label"] + 1) % 3}

    monkeypatch.setattr(int8, "_predictions", spoilt)
    (weights,) = out.glob("results/fit/students/*/_all/seed0/frozen/model.safetensors")
    (store,) = out.glob("resources/datasets/*/32px")
    export_model(weights, tmp_path, {}, int8_images=ImageStore(store))
    about = json.loads((tmp_path / "config.json").read_text())["readout_kd"]
    assert "int8" not in about and "int8 lost" in about["not_int8"]
    assert b"MatMulInteger" not in (tmp_path / "model.onnx").read_bytes()
    assert b"MatMulInteger" in (out / "model/model.onnx").read_bytes()


def test_loading_and_predicting_import_no_torch(root):
    script = "import sys, readout_kd; readout_kd.load('my fit').predict('new'); print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", script], cwd=root, text=True).split()
    assert "onnxruntime" in imported and "torch" not in imported


def test_the_function_passes_on_the_commands_mistakes(tmp_path):
    write_dataset(tmp_path / "one", ["a"], ["only"])
    with pytest.raises(readout_kd.UserError, match="It has one class"):
        readout_kd.fit(tmp_path / "one", out=tmp_path / "out", levels=["ignore", "class"])

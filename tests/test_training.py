"""Whole runs, on a tiny dataset."""

import csv
import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from safetensors import safe_open
from safetensors.torch import load_file
from scipy.special import softmax
from support import (
    FOLD,
    make_spec,
    make_store,
    random_teacher,
    randomise_norms,
    write_dataset,
)
from torchvision.transforms.v2.functional import resize

import readout_kd
from readout_kd.batches.augment import training_images
from readout_kd.batches.feed import Feed
from readout_kd.batches.stream import Stream
from readout_kd.batches.teacher_cache import TeacherCache
from readout_kd.datasets.source import Source
from readout_kd.errors import UserError
from readout_kd.methods.base import Batch
from readout_kd.plan.selection import describe_selection
from readout_kd.runtime import Runtime
from readout_kd.spec.catalog import ALGORITHMS, METHODS
from readout_kd.spec.records import RunRecord, best_by_validation
from readout_kd.train.loop import run_steps
from readout_kd.train.run import build_method, train_run
from readout_kd.train.teacher_outputs import store_teacher_outputs

CPU = Runtime(torch.device("cpu"))


def train_fold(store, root, **train):
    """Every algorithm as a teacher, selection, and every student."""
    records = {
        f"teacher {name}": train_run(
            make_spec(name, role="teacher", **train), store, root / "t" / name
        )
        for name in ALGORITHMS
    }
    teacher = best_by_validation(records.values())
    for name in METHODS.keys() - {*ALGORITHMS, "pseudo_label"}:  # That one trains on no fold.
        spec = make_spec(name, **train)
        outputs = root / f"{spec.stream.part}.safetensors" if METHODS[name].distils else None
        if outputs and not outputs.exists():
            store_teacher_outputs(
                root / "t" / teacher.settings.name, spec.stream, store, outputs, features=True
            )
        records[name] = train_run(
            spec, store, root / name, teacher=teacher, teacher_outputs=outputs
        )
    return records


@pytest.mark.parametrize("train", [{}, {"freeze_bn": False, "recipe": True}])
def test_the_held_out_domain_changes_no_weight_and_no_selection(tmp_path, train, monkeypatch):
    # Holding out the first domain also moves every source image to another row of the store.
    monkeypatch.setattr("support.FOLD", replace(FOLD, held_out="a"))
    original = write_dataset(tmp_path / "original")
    swapped = shutil.copytree(original, tmp_path / "swapped")
    shutil.rmtree(swapped / "a")
    write_dataset(swapped, ["a"], ["rows", "bars"], per_class=5, seed=1)
    first, second = (
        train_fold(make_store(data, tmp_path / f"store{i}"), tmp_path / f"runs{i}", **train)
        for i, data in enumerate([original, swapped])
    )
    for name, record in first.items():
        other = second[name]
        assert record.files["model.safetensors"] == other.files["model.safetensors"], name
        assert (record.val_acc, record.selected) == (other.val_acc, other.selected)
    assert any(record.test_acc != second[name].test_acc for name, record in first.items())
    # `best_dg` repeats a teacher's run, and so few steps of ERM++ are just an average of ERM's.
    distinct = first.keys() - {"best_dg", "erm_plus_plus"}
    assert len({first[name].files["model.safetensors"] for name in distinct}) == len(distinct)


def test_the_seed_decides_the_result(store, tmp_path):
    spec = make_spec("mixup", dropout=0.2)
    other = replace(spec, fold=replace(spec.fold, seed=1))
    files = [
        train_run(s, store, tmp_path / str(i)).files for i, s in enumerate([spec, other, spec])
    ]
    assert files[0] == files[2]
    assert files[0]["model.safetensors"] != files[1]["model.safetensors"]


@pytest.fixture(scope="module")
def teacher(store, tmp_path_factory):
    folder = tmp_path_factory.mktemp("teacher")
    train_run(
        make_spec(role="teacher", steps=30, eval_every=30, precision="fp32"),
        store,
        folder,
        runtime=CPU,
    )
    return folder


def plain_timm(path, headless=False):
    with safe_open(path, "pt") as file:
        about = json.loads(file.metadata()["readout_kd"])
    model = timm.create_model(about["model"], **about["arguments"]).eval()
    model.load_state_dict(load_file(path), strict=True)
    if headless:
        model.reset_classifier(0)
    mean, std = (torch.tensor(about[key]).view(3, 1, 1) for key in ("mean", "std"))
    return lambda images: model((images - mean) / std).detach(), about


@pytest.mark.parametrize("recipe", [False, True])
def test_stored_teacher_outputs_equal_live_ones(store, teacher, tmp_path, recipe, monkeypatch):
    monkeypatch.setattr("readout_kd.train.teacher_outputs.BATCHES_PER_READ", 4)
    spec, path = make_spec("kd_f_adj", recipe=recipe), tmp_path / "outputs.safetensors"
    stream, record = spec.stream, RunRecord.read(teacher / "run.json")
    store_teacher_outputs(teacher, stream, store, path, CPU, features=recipe)
    assert TeacherCache(path, record, stream, store.content, features=True).is_stored() == recipe
    stored = TeacherCache(path, record, stream, store.content, recipe).read()
    live, _ = plain_timm(teacher / "model.safetensors")
    headless, _ = plain_timm(teacher / "model.safetensors", headless=True)

    # What the student's update is handed, against the teacher run on those very images.
    method = build_method(spec, store, None, CPU, stored)
    seen = []
    method.update = lambda phase, batch: seen.append(batch) if phase == "network" else None
    list(run_steps(method, Feed(store, CPU), stream, stored))
    assert len(seen) == stream.steps
    for position, batch in enumerate(seen):
        torch.testing.assert_close(
            batch.extras["teacher_logits"], live(batch.images), atol=1e-5, rtol=0
        )
        if recipe:
            directions = torch.nn.functional.normalize(headless(batch.images))
            torch.testing.assert_close(batch.extras["teacher_features"], directions.half())
        drawn = Stream(store, stream)[position]
        drawn["pixels"] = store.images[drawn["rows"]]
        expected = training_images({name: torch.from_numpy(a) for name, a in drawn.items()})
        assert torch.equal(batch.images, expected)

    other_teacher = replace(record, files={"model.safetensors": "other"})
    for arguments in [
        (other_teacher, stream),
        (record, replace(stream, part="train")),
        (record, replace(stream, fold=replace(FOLD, seed=1))),
        (record, replace(stream, augment=replace(stream.augment, flip=False))),
    ]:
        with pytest.raises(UserError, match="another teacher, dataset or stream"):
            TeacherCache(path, *arguments, store.content).read()


@pytest.mark.parametrize("model", ["test_resnet", "test_vit"])
def test_a_saved_student_is_a_plain_timm_model(store, teacher, tmp_path, model):
    spec, outputs = make_spec("kd_f_adj", model=model), tmp_path / "outputs.safetensors"
    store_teacher_outputs(teacher, spec.stream, store, outputs)
    taught_by = RunRecord.read(teacher / "run.json")
    record = train_run(spec, store, tmp_path, teacher=taught_by, teacher_outputs=outputs)
    predict, about = plain_timm(tmp_path / "model.safetensors")
    assert about["classes"] == ["bars", "dots", "rows"]
    saved = np.load(tmp_path / "predictions.npz")
    logits = predict(torch.from_numpy(store.images[saved["test_row"]]).permute(0, 3, 1, 2) / 255)
    np.testing.assert_allclose(logits, saved["test_logits"], atol=2e-3, rtol=2e-3)
    assert record.test_acc == pytest.approx(
        100 * np.mean(saved["test_prediction"] == saved["test_label"])
    )
    # Figure 2's images trained neither the student nor the forecaster.
    trained_on = np.concatenate(store.source_rows(FOLD, "train"))
    assert not {*saved["val_row"], *saved["test_row"]} & set(trained_on)
    assert saved["val_forecast"].shape == saved["val_label"].shape
    assert saved["weight_histograms"].sum(1).tolist() == [36, 36]


def test_the_best_validated_weights_are_kept_not_the_last(store, tmp_path, monkeypatch):
    scores = iter([40.0, 90.0, 90.0, 10.0, 40.0, 90.0])
    monkeypatch.setattr("readout_kd.train.loop.accuracy", lambda _: next(scores))
    long = train_run(make_spec(steps=10, freeze_bn=False), store, tmp_path / "long")
    short = train_run(make_spec(steps=6, freeze_bn=False), store, tmp_path / "short")
    assert long.best_step == 6
    for name in ("model.safetensors", "predictions.npz"):
        assert long.files[name] == short.files[name]
    with (tmp_path / "long/history.csv").open() as file:
        assert [row["step"] for row in csv.DictReader(file)] == ["3", "6", "9", "10"]


@pytest.mark.parametrize("name", ALGORITHMS)
def test_every_algorithm_trains_a_transformer(store, name):
    spec = make_spec(name, model="test_vit", steps=2)
    method = build_method(spec, store, None, CPU)
    before = [parameter.clone() for parameter in method.network.parameters()]
    reports = [
        report for step in run_steps(method, Feed(store, CPU), spec.stream) for report in step
    ]
    assert all(value.isfinite() for report in reports for value in report.values())
    assert not any(map(torch.equal, before, method.network.parameters(), strict=True))


def test_streamed_and_resident_images_train_alike(store):
    spec, states = make_spec("kd_f_adj"), []
    for resident in (True, False):
        method = build_method(spec, store, None, CPU)
        logits = random_teacher(spec, store)
        list(run_steps(method, Feed(store, CPU, resident), spec.stream, logits))
        states.append(method.state_dict())
    torch.testing.assert_close(*states, atol=0, rtol=0)


@pytest.mark.parametrize(("size", "bf16"), [(8, None), (16, None), (32, None), (64, True)])
def test_gradients_are_as_exact_as_plain_timms(store, size, bf16):
    """Against float64. On a CPU, images under 64 pixels must get fp32 by default."""
    spec = make_spec(size=size)
    runtime = replace(CPU, bf16=True) if bf16 else Runtime.detect(spec)
    if runtime.on_gpu:
        pytest.skip("This is about a CPU's kernels.")
    method = randomise_norms(build_method(spec, store, None, runtime))
    network, images, labels = method.network, torch.rand(12, 3, size, size), torch.arange(12) % 3

    def plain_gradients(dtype, autocast=False):
        model = timm.create_model(spec.model, num_classes=3).eval()
        model.load_state_dict(network.model.state_dict())
        with torch.autocast("cpu", torch.bfloat16, enabled=autocast):
            logits = model.to(dtype)(((images - network.mean) / network.std).to(dtype))
        torch.nn.functional.cross_entropy(logits.to(dtype), labels).backward()
        return [parameter.grad for parameter in model.parameters()]

    exact = plain_gradients(torch.float64)

    def errors(found):
        return np.array([(f - e).norm() / e.norm() for f, e in zip(found, exact, strict=True)])

    allowed = 2 * errors(plain_gradients(torch.float32, autocast=True)) if bf16 else np.array(1e-4)
    method.update("network", Batch(images, labels))
    ours = errors([parameter.grad for parameter in network.parameters()])
    assert np.median(ours) < np.median(allowed)
    assert ours.max() < allowed.max()


def test_mldg_looks_ahead_in_bf16_too(store, tmp_path):
    """With cached bf16 weights, the second loss would be computed at the starting point."""
    store = make_store(store.folder.parent / "images", tmp_path, 64)
    gains = {}
    for bf16 in (False, True):
        runtime, losses = Runtime(torch.device("cpu"), bf16=bf16), []
        for lr in (1e-12, 3e-3):
            spec = make_spec("mldg", size=64, steps=1, lr=lr)
            method = build_method(spec, store, None, runtime)
            losses.append(
                next(run_steps(method, Feed(store, runtime), spec.stream))[0]["loss"].item()
            )
        gains[bf16] = losses[1] - losses[0]
    assert abs(gains[False]) > 1e-3
    assert gains[True] == pytest.approx(gains[False], rel=0.3)


def test_a_diverged_run_fails_and_is_never_selected(store, teacher, tmp_path):
    train_run(make_spec(role="teacher"), store, tmp_path)
    failed = train_run(replace(make_spec(role="teacher", lr=1e30), label="wild"), store, tmp_path)
    assert "NaN or infinite" in failed.failure
    assert (failed.val_acc, failed.test_acc) == (None, None)
    assert not (tmp_path / "model.safetensors").exists()
    assert RunRecord.read(tmp_path / "run.json") == failed
    weak = replace(RunRecord.read(teacher / "run.json"), val_acc=0.0)
    assert describe_selection([failed, weak])["selected"] == "erm"
    with pytest.raises(UserError, match="all diverged"):
        describe_selection([failed])


def test_selection_reads_validation_accuracy_only(teacher):
    record = RunRecord.read(teacher / "run.json")
    candidates = [
        replace(record, settings=replace(record.settings, label=label), val_acc=val, test_acc=test)
        for label, val, test in [("a", 80.0, 99.0), ("c", 90.0, 50.0), ("b", 90.0, 10.0)]
    ]
    assert describe_selection(candidates)["selected"] == "b"
    assert describe_selection(candidates[::-1])["selected"] == "b"


def test_the_forecaster_learns_which_images_the_student_gets_wrong(tmp_path):
    from sklearn.metrics import roc_auc_score

    # A third of the images are pure noise, so the student can only guess at them.
    images, rng = write_dataset(tmp_path / "images", per_class=90), np.random.default_rng(0)
    for path in sorted(images.glob("*/*/*"))[::3]:
        Image.fromarray(rng.integers(0, 255, (20, 24, 3), dtype=np.uint8)).save(path)
    store = make_store(images, tmp_path / "store")
    train = {"steps": 120, "eval_every": 120, "batch_per_domain": 8, "freeze_bn": False, "lr": 3e-3}
    taught_by = train_run(make_spec(role="teacher", **train), store, tmp_path / "teacher")
    options = {"student_steps": 20, "forecaster_steps": 20, "forecaster_lr": 1e-2}
    spec, outputs = make_spec("kd_f_adj", options, **train), tmp_path / "outputs.safetensors"
    store_teacher_outputs(tmp_path / "teacher", spec.stream, store, outputs)
    train_run(spec, store, tmp_path, teacher=taught_by, teacher_outputs=outputs)
    saved = np.load(tmp_path / "predictions.npz")
    assert (
        roc_auc_score(saved["val_prediction"] == saved["val_label"], saved["val_forecast"]) > 0.75
    )


def test_a_teacher_with_a_max_size_sees_shrunk_views_everywhere(store, tmp_path):
    spec = replace(make_spec(role="teacher", model="test_vit"), image_size=48, max_size=32)
    images = store.folder.parent / "images"
    store = make_store(images, tmp_path / "store", size=48)
    record = train_run(spec, store, tmp_path, runtime=CPU)
    live, about = plain_timm(tmp_path / "model.safetensors")
    assert about["arguments"]["img_size"] == 32

    store_teacher_outputs(tmp_path, spec.stream, store, tmp_path / "outputs", CPU)
    stored = TeacherCache(tmp_path / "outputs", record, spec.stream, store.content).read()
    views = training_images(next(Feed(store, CPU)([Stream(store, spec.stream)[2]])))
    np.testing.assert_allclose(stored["logits"][2], live(resize(views, [32, 32])), atol=1e-5)

    saved, samples = np.load(tmp_path / "predictions.npz"), Source("x", images).listing.samples
    files = [images / samples[row].name for row in saved["test_row"]]
    found = readout_kd.load(tmp_path).predict(files)["probability"]
    np.testing.assert_allclose(found, softmax(saved["test_logits"], 1).max(1), atol=1e-3)

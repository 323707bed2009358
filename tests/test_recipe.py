"""The settings that `fit`'s recipe is made of, and its sizing to a budget."""

from dataclasses import replace

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import load_file, save_file
from sklearn.linear_model import LogisticRegression
from support import CLASSES, FOLD, RUNNABLE, make_spec, make_store, random_teacher, write_dataset

from readout_kd.batches.feed import Feed
from readout_kd.batches.stream import Stream
from readout_kd.config.experiment import read_experiment
from readout_kd.datasets.unlabelled import unlabelled_inputs
from readout_kd.methods.base import Frozen
from readout_kd.networks.backbone import Outputs
from readout_kd.networks.speed.class_token import class_token_features, reads_class_token_only
from readout_kd.networks.weights import open_trained
from readout_kd.plan.grid import Plan
from readout_kd.recipe.budget import MIN_VIEWS, Machine, expected_seconds, plan_recipe
from readout_kd.recipe.settings import Data
from readout_kd.runtime import Runtime
from readout_kd.train.evaluate import predict
from readout_kd.train.frozen.run import frozen_run
from readout_kd.train.loop import run_steps
from readout_kd.train.run import build_method, train_run

CPU = Runtime(torch.device("cpu"))


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def uneven(tmp_path_factory):
    """The first class has ten times as many images as each of the others."""
    root = tmp_path_factory.mktemp("uneven")
    write_dataset(root / "images", per_class=5)
    write_dataset(root / "images", classes=CLASSES[:1], per_class=50, seed=1)
    return make_store(root / "images", root / "store", size=32)


def pretrained(method, **train):
    torch.manual_seed(0)
    save_file(timm.create_model("test_vit", img_size=32).state_dict(), "start.safetensors")
    options = {"c": (30.0,)} if method == "linear_probe" else None
    spec = make_spec(method, options, "test_vit", 32, **train)
    return replace(spec, weights="start.safetensors")


def test_balanced_batches_draw_classes_equally_and_only_from_their_part(uneven):
    stream = Stream(uneven, make_spec(balance_classes=True, batch_per_domain=500).stream)
    batch = stream[0]
    for rows, pool in zip(
        np.split(batch["rows"], 3), uneven.source_rows(FOLD, "train"), strict=True
    ):
        assert set(rows) <= set(pool) and len(set(rows)) > 0.9 * len(pool)
        assert np.bincount(uneven.labels[rows]) / 500 == pytest.approx([1 / 3] * 3, abs=0.07)


def test_a_sample_is_even_and_owes_nothing_to_other_domains(uneven):
    rows = np.flatnonzero(uneven.domain_of_row < 2)
    by_class, plain = uneven.sample(rows, 24, by_class=True), uneven.sample(rows, 24)
    assert list(np.bincount(uneven.labels[by_class])) == [8, 8, 8]
    assert list(np.bincount(uneven.domain_of_row[plain])) == [12, 12]
    assert np.mean(uneven.labels[plain] == 0) > 0.6
    assert set(uneven.sample(rows[uneven.domain_of_row[rows] == 0], 12)) < set(plain)


def test_a_small_sample_of_domains_that_are_alike_still_spreads_over_the_classes(tmp_path):
    write_dataset(tmp_path / "images", classes=[f"c{n}" for n in range(20)], per_class=2)
    store = make_store(tmp_path / "images", tmp_path / "store")
    rows = np.arange(len(store.labels))
    assert len(set(store.labels[store.sample(rows, 20, by_class=True)])) == 20
    assert len(set(store.labels[store.sample(rows, 20)])) > 10


@torch.no_grad()
def test_a_frozen_student_is_plain_timm_with_scikit_learns_head(uneven, tmp_path):
    spec = pretrained("linear_probe", balance_classes=True)
    frozen_run(spec, uneven, tmp_path, {"weights": "w"})
    model, about = open_trained(tmp_path / "model.safetensors")
    pixels = (uneven.images / 255 - about["mean"]) / about["std"]
    body = model.eval().forward_features(torch.tensor(pixels).float().permute(0, 3, 1, 2))
    features, logits = model.forward_head(body, pre_logits=True), model.forward_head(body)
    rows = np.concatenate(uneven.source_rows(FOLD, "train"))
    features = (features / features[rows].norm(dim=1).mean()).double().numpy()
    head = LogisticRegression(alpha=1 / 30, class_weight="balanced", tol=1e-8, max_iter=1000)
    head.fit(features[rows], uneven.labels[rows])
    np.testing.assert_allclose(logits.softmax(1), head.predict_proba(features), atol=2e-3)
    saved = np.load(tmp_path / "predictions.npz")
    np.testing.assert_allclose(
        saved["test_logits"], logits[saved["test_row"].astype(int)], atol=0.02
    )


def test_fine_tuning_starts_from_that_head_and_leaves_the_early_layers(uneven, tmp_path):
    shared = {"probe_images": 30, "max_scored": 20}
    tuned = pretrained("erm", lr=1e-5, freeze_early=0.5, **shared)
    inputs = {"weights": "w", "data": uneven.content}
    frozen_run(pretrained("linear_probe", **shared), uneven, tmp_path / "frozen", inputs)
    weights = tmp_path / "start.safetensors"
    train_run(tuned, uneven, tmp_path / "tuned", weights=weights, inputs=inputs, runtime=CPU)
    before, after = (
        load_file(tmp_path / f"{name}/model.safetensors") for name in ("frozen", "tuned")
    )
    moved = {name for name in before if not torch.equal(before[name], after[name])}
    late = ("blocks.3", "blocks.4", "blocks.5", "norm", "head")
    assert moved == {name for name in before if name.startswith(late)}
    torch.testing.assert_close(after["head.weight"], before["head.weight"], atol=1e-3, rtol=0)
    rows = [
        np.load(tmp_path / f"{name}/predictions.npz")["test_row"] for name in ("frozen", "tuned")
    ]
    assert len(rows[0]) == 20 and np.array_equal(*rows)


@pytest.mark.parametrize("name", RUNNABLE)
def test_every_method_trains_with_early_layers_frozen(name, store):
    spec = make_spec(name, freeze_early=0.5, steps=3, freeze_bn=False)
    method = build_method(spec, store, None, CPU)
    model = method.network.model
    first, last = model.conv1[0].weight.clone(), model.fc.weight.clone()
    list(run_steps(method, Feed(store, CPU), spec.stream, random_teacher(spec, store)))
    assert torch.equal(first, model.conv1[0].weight) and not torch.equal(last, model.fc.weight)


@pytest.mark.parametrize("options", [{}, {"init_values": 0.5, "qk_norm": True, "reg_tokens": 2}])
def test_the_class_token_alone_gives_timms_logits_and_gradients(options):
    torch.manual_seed(0)
    model = timm.create_model("test_vit", img_size=48, **options).double()
    images = torch.randn(2, 3, 48, 48).double()
    assert reads_class_token_only(model)
    logits = [model(images), model.forward_head(class_token_features(model, images))]
    gradients = [torch.autograd.grad(own.square().sum(), model.parameters()) for own in logits]
    torch.testing.assert_close(*zip(logits, gradients, strict=True))
    assert not reads_class_token_only(timm.create_model("test_vit", global_pool="avg"))


def test_a_student_learns_the_teachers_labels_for_unlabelled_images(store, tmp_path):
    """They are all red, and the teacher calls whatever is red the last class."""
    (tmp_path / "new").mkdir()
    for number in range(5):
        Image.new("RGB", (20, 20), (250 - number, 0, 0)).save(tmp_path / f"new/{number}.png")

    class Teacher(torch.nn.Module):
        feature_size = 3

        def forward(self, images):
            return Outputs(images.mean((2, 3)).flip(1), images, [])

    spec = make_spec("pseudo_label", {"images": str(tmp_path / "new")}, steps=60, lr=3e-3)
    method, feed = build_method(spec, store, None, CPU, None, Frozen(Teacher())), Feed(store, CPU)
    *_, (last,) = run_steps(method, feed, spec.stream)
    red = torch.tensor([1.0, 0, 0]).view(1, 3, 1, 1).expand(1, 3, 16, 16)
    assert method.network(red).logits.softmax(1)[0, 2] > 0.9
    found = predict(method, feed, store.validation_rows(FOLD))
    assert len(set(found["prediction"])) > 1 and "unlabelled_loss" in last

    Image.new("RGB", (20, 20)).save(tmp_path / "new/5.png")
    later = replace(spec, options=replace(spec.options, weight=2))
    assert unlabelled_inputs(spec) != unlabelled_inputs(later)


@pytest.mark.parametrize("seed", range(30))
def test_any_data_and_budget_give_a_valid_config_that_fits_the_budget(seed):
    rng = np.random.default_rng(seed)
    sizes = {f"d{n}": int(10 ** rng.uniform(0.6, 4)) for n in range(rng.choice([1, 2, 4, 20]))}
    extra = {"unlabelled": "new", "unlabelled_images": 300} if seed % 5 == 0 else {}
    data = Data({"name": "x", "path": "x"}, sizes, sizes, int(rng.choice([2, 7, 345])), **extra)
    train = float(rng.choice([1e-3, 0.04, 0.15]))
    machine, seconds = (
        Machine(int(rng.integers(1, 7)), 1, 3, train, train / 2),
        rng.uniform(120, 1800),
    )
    recipe = plan_recipe(data, machine, seconds, asked_for=True)
    expected = expected_seconds(recipe, machine)
    assert expected <= seconds or recipe.views == MIN_VIEWS
    assert expected > 0.85 * seconds or recipe.views >= min(200_000, 40 * sum(sizes.values()))
    plan = Plan(read_experiment(recipe.config(0, 1)), {"x": list(sizes)})
    assert bool(plan.held_out["x"]) == (len(sizes) > 1)
    assert any(run.fold.held_out is None for run in plan.runs)


@pytest.mark.parametrize("train", [0.001, 0.04, 0.5])
def test_by_default_a_slow_machine_takes_longer_and_holds_out_as_many_domains(train):
    sizes = dict.fromkeys("abc", 100)
    data, machine = Data({}, sizes, sizes, 7), Machine(2, 1, 5, train, train / 2)
    recipe = plan_recipe(data, machine, 150, asked_for=False)
    assert recipe.held_out == ("a", "b", "c") and recipe.views >= 500

"""The methods beyond the paper's, against figures that their authors' code computed in float64.

`reference/further_methods.json` names each repository and commit. The network, its first weights
and the batches are those of `test_domainbed.py`.
"""

import copy
import json
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support import make_spec, make_store, randomise_norms
from test_domainbed import REFERENCE, Tiny, double
from torch.optim.lr_scheduler import ReduceLROnPlateau

from readout_kd.batches.augment import training_images
from readout_kd.batches.feed import Feed
from readout_kd.batches.stream import Stream
from readout_kd.methods.base import STEP, Batch, Task, Validation, method_class
from readout_kd.networks.weights import open_trained
from readout_kd.runtime import Runtime
from readout_kd.spec.entries import entry_of
from readout_kd.spec.settings import Training
from readout_kd.train.averaging import Average
from readout_kd.train.loop import run_steps
from readout_kd.train.run import build_method, train_run

FIGURES = json.loads((Path(__file__).parent / "reference/further_methods.json").read_text())
CPU = Runtime(torch.device("cpu"))
# Where the figures weren't computed with the defaults.
OPTIONS = {
    "erm_plus_plus": {"head_only": 0.34, "average_from": 0.5},
    "dkd": {"rise": 0.5},
    "dist": {"gamma": 2, "temperature": 1.5},
}


class TinyWithMaps(Tiny):
    has_live_statistics = False

    def classifier_parameters(self):
        return list(self.classifier.parameters())

    def tap_maps(self, stages):
        return [5, 5]

    def forward(self, x):
        hidden = self.features(x)[:, :, None, None]
        return super().forward(x)._replace(maps=[hidden, hidden.tanh() * x.view(-1, 1, 2, 2)])


def tiny_method(name, options, steps=6):
    network = TinyWithMaps().double()
    network.load_state_dict({k: double(REFERENCE["initial"][k]) for k in network.state_dict()})
    task = Task(3, 3, Training(steps=steps, lr=0.05, weight_decay=0.01), CPU)
    return method_class(name)(network, task, entry_of(name).options(**options))


@pytest.mark.parametrize("name", FIGURES["final"])
def test_six_updates_match(name):
    method = tiny_method(name, OPTIONS.get(name, {}))
    average = Average(method, {}, method.average_share)
    for number, step in enumerate(REFERENCE["steps"]):
        extras = {"teacher_logits": double(FIGURES["teacher_logits"][number])}
        extras[STEP] = torch.tensor(number)
        batch = Batch(double(step["x"]).flatten(0, 1), torch.tensor(step["y"]).ravel(), extras)
        method.update(method.turns(number)[0].phase, batch)
        average.update(number + 1)
    with average.swapped_in():
        for key, value in method.network.state_dict().items():
            expected = double(FIGURES["final"][name][key])
            torch.testing.assert_close(value, expected, atol=1e-10, rtol=0)


def test_swad_averages_the_authors_segments():
    """The cases include valleys that never start, that end, and that last to the end."""
    for case in FIGURES["swad"]:
        losses, steps = iter(case["losses"]), 2 * len(case["losses"])
        method = tiny_method("swad", {"segments": steps // 2}, steps)
        for step in range(1, steps + 1):
            method.network.classifier.bias.data.fill_(step**1.5)
            method.after_step(step)
            if method.validates_after(step):
                method.after_validation(Validation(step, 0, next(losses)))
        found = method.final_weights()["classifier.bias"][0].item()
        assert found == pytest.approx(case["weight"], rel=1e-12), case


def test_swad_saves_its_average_with_statistics_that_fit_it(store, tmp_path):
    spec = make_spec("swad", {"segments": 1}, steps=4, freeze_bn=False, lr=0.01)
    live = build_method(make_spec(steps=4, freeze_bn=False, lr=0.01), store, None, CPU)
    stem = live.network.model.conv1[0]
    weights = [stem.weight.detach().clone() for _ in run_steps(live, Feed(store, CPU), spec.stream)]
    train_run(spec, store, tmp_path, runtime=CPU)
    model, about = open_trained(tmp_path / "model.safetensors")
    torch.testing.assert_close(model.conv1[0].weight, sum(weights) / 4)
    images = training_images(next(Feed(store, CPU)([Stream(store, spec.stream)[4]])))
    mean, std = (torch.tensor(about[key]).view(3, 1, 1) for key in ("mean", "std"))
    expected = model.conv1[0]((images - mean) / std).mean((0, 2, 3))
    torch.testing.assert_close(model.conv1[1].running_mean, expected)


def test_erm_plus_plus_lowers_its_rate_as_torchs_plateau_rule_does():
    method = tiny_method("erm_plus_plus", {"head_only": 0.1}, steps=30)
    reference = ReduceLROnPlateau(torch.optim.SGD([torch.zeros(1)], lr=1), patience=1, eps=0)
    for step, loss in enumerate(np.linspace(2, 1, 30) + np.random.default_rng(0).random(30), 1):
        method.after_validation(Validation(step, 0, loss))
        if step > 3:
            reference.step(loss)
        assert method.rate_factor(step) == pytest.approx(
            reference.get_last_lr()[0], rel=1e-9, abs=0
        )
    assert method.rate_factor(30) < 0.01


def some_batch(size=16, dtype=torch.float32):
    generator = torch.Generator().manual_seed(0)
    images = torch.rand(12, 3, size, size, generator=generator, dtype=dtype)
    teacher = 3 * torch.randn(12, 3, generator=generator, dtype=dtype)
    return Batch(images, torch.arange(12) % 3, {"teacher_logits": teacher})


def test_miro_reads_a_resnets_stem_and_stages(store):
    method, batch = build_method(make_spec("miro"), store, None, CPU), some_batch()
    randomise_norms(method.network)
    plain = build_method(make_spec(freeze_bn=False), store, None, CPU).network.eval()
    plain.load_state_dict(method.network.state_dict())
    model = plain.model
    stem = model.bn1(model.conv1((batch.images - plain.mean) / plain.std))
    expected = [F.max_pool2d(stem.relu(), 3, 2, 1)]
    for stage in (model.layer1, model.layer2, model.layer3, model.layer4):
        expected.append(stage(expected[-1]))
    torch.testing.assert_close(method.network(batch.images).maps, expected, atol=1e-4, rtol=1e-4)


def test_sagms_second_pass_leaves_the_statistics_alone(store):
    found = []
    for name in ("erm", "sagm"):
        method = build_method(make_spec(name, freeze_bn=False), store, None, CPU)
        method.update("network", some_batch())
        found.append(dict(method.network.named_buffers()))
    torch.testing.assert_close(*found, atol=0, rtol=0)


def test_sagms_perturbation_survives_bf16(store, tmp_path):
    store, rises = make_store(store.folder.parent / "images", tmp_path, 64), []
    for bf16 in (False, True):
        runtime = Runtime(torch.device("cpu"), bf16=bf16)
        method = randomise_norms(build_method(make_spec("sagm", size=64), store, None, runtime))
        reported = method.update("network", some_batch(64))
        rises.append((reported["perturbed_loss"] - reported["loss"]).item())
    assert rises[0] > 0.01
    assert rises[1] == pytest.approx(rises[0], rel=0.1)


@pytest.mark.parametrize("train", [{}, {"freeze_bn": False}, {"dropout": 0.5}])
def test_the_oracle_adjusts_the_students_true_correctness(store, train):
    method = randomise_norms(build_method(make_spec("kd_oracle", **train), store, None, CPU))
    batch = some_batch(dtype=torch.float64)
    predicted = copy.deepcopy(method.double().network).eval()(batch.images).logits.argmax(1)
    right = (predicted == batch.labels).numpy().astype(float)
    assert 0 < right.sum() < 12
    expected = 1 / (1 + np.exp(-(0.1 * (right - right.mean()) / right.std(ddof=1) + 0.5)))
    always_right = copy.deepcopy(method).update(
        "network", Batch(batch.images, predicted, batch.extras)
    )
    np.testing.assert_allclose(always_right["weight"], 1 / (1 + np.exp(-0.5)), rtol=1e-12)
    np.testing.assert_allclose(method.update("network", batch)["weight"], expected, rtol=1e-12)


def test_mldg_looks_ahead_by_the_step_that_adam_would_take(store):
    """With a head rate, and a quarter of the way into a warm-up."""
    spec = make_spec("mldg", steps=4, warm_up=1, lr=1e-3, head_lr=1e-2)
    method, seen = build_method(spec, store, None, CPU), []
    method.network.register_forward_pre_hook(
        lambda network, _: seen.append([p.detach().clone() for p in network.parameters()])
    )
    next(run_steps(method, Feed(store, CPU), spec.stream))
    *body, head, _ = ((ahead - start).abs().max() for start, ahead in zip(*seen[:2], strict=True))
    assert (max(body).item(), head.item()) == pytest.approx((1e-3 / 4, 1e-2 / 4), rel=1e-2)

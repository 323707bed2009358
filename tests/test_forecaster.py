"""Against the paper's equations, written out again in plain float64 NumPy."""

import copy

import numpy as np
import pytest
import torch
from support import make_spec, randomise_norms

from readout_kd.methods.base import Batch
from readout_kd.networks.forecaster import adjusted_weights
from readout_kd.runtime import Runtime
from readout_kd.train.run import build_method

IMAGES, CLASSES = 12, 3


def softmax(z):
    e = np.exp(z - z.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def sigmoid(z):
    return 1 / (1 + np.exp(-z))


def cross_entropy(logits, labels):
    return -np.log(softmax(logits)[np.arange(len(labels)), labels])


def student_loss(logits, teacher, labels, w, tau=3.0, scale=9.0, ce_tau=1.0):
    p, q = softmax(teacher / tau), softmax(logits / tau)
    kl = (p * np.log(p / q)).sum(-1)
    return np.mean((1 - w) * cross_entropy(logits / ce_tau, labels) + w * scale * kl)


def head_logits(method, stages):
    state = {key: value.numpy() for key, value in method.readouts.state_dict().items()}
    return [
        stage.numpy() @ state[f"heads.{i}.weight"].T + state[f"heads.{i}.bias"]
        for i, stage in enumerate(stages)
    ]


def forecast(method, heads, uncertainty):
    state = {key: value.numpy() for key, value in method.forecaster.state_dict().items()}
    mixing = state["across_layers.weight"].ravel()
    features = [
        sum(m * h for m, h in zip(mixing, heads, strict=True)) + state["across_layers.bias"]
    ]
    if uncertainty:
        ranked = [np.sort(softmax(head)) for head in heads]
        features += [-(p * np.log(p)).sum(-1) for p in ranked]
        features += [p[:, -1] - p[:, -2] for p in ranked]
    return np.column_stack(features) @ state["projection.weight"][0] + state["projection.bias"]


def adjusted(z):
    return sigmoid(0.1 * (z - z.mean()) / z.std(ddof=1) + 0.5)


def build(store, name, options=None, **train):
    method = build_method(
        make_spec(name, options, **train), store, None, Runtime(torch.device("cpu"))
    )
    randomise_norms(method).double()
    extras = {
        "teacher_logits": 3 * torch.randn(IMAGES, CLASSES, dtype=torch.float64),
        "shuffle": torch.randperm(IMAGES),
    }
    images = torch.rand(IMAGES, 3, 16, 16, dtype=torch.float64) ** torch.rand(IMAGES, 3, 1, 1)
    return method, Batch(images, torch.arange(IMAGES) % CLASSES, extras)


@torch.no_grad()
def passes(method, batch):
    """The outputs in eval mode, and in training mode."""
    return [copy.deepcopy(method.network).train(mode)(batch.images) for mode in (False, True)]


@pytest.mark.parametrize("freeze_bn", [True, False])
@pytest.mark.parametrize("name", ["kd_f", "kd_f_adj", "kd_f_adj_no_uncertainty", "kd_shuffled"])
def test_both_phases_follow_the_equations(store, name, freeze_bn):
    method, batch = build(store, name, freeze_bn=freeze_bn)
    labels, teacher = batch.labels.numpy(), batch.extras["teacher_logits"].numpy()
    uncertainty = "no_uncertainty" not in name
    frozen, live = passes(method, batch)
    z = forecast(method, head_logits(method, frozen.stages), uncertainty)
    w = sigmoid(z) if name == "kd_f" else adjusted(z)
    w = w[batch.extras["shuffle"]] if name == "kd_shuffled" else w
    expected = {
        "weight": w,
        "loss": student_loss(live.logits.numpy(), teacher, labels, w),
        "readout_loss": sum(
            cross_entropy(h, labels).mean() for h in head_logits(method, live.stages)
        ),
    }
    for key, value in method.update("network", batch).items():
        np.testing.assert_allclose(value, expected[key], rtol=1e-9)

    frozen, _ = passes(method, batch)
    p = sigmoid(forecast(method, head_logits(method, frozen.stages), uncertainty))
    right = frozen.logits.numpy().argmax(1) == labels
    assert 0 < right.sum() < IMAGES
    bce = -np.mean(right * np.log(p) + ~right * np.log(1 - p))
    np.testing.assert_allclose(
        method.update("forecaster", batch)["forecaster_loss"], bce, rtol=1e-9
    )


@pytest.mark.parametrize(
    ("name", "options", "arguments"),
    [
        ("kd", {}, {"w": 0.5}),
        ("kd", {"weight": 0.9, "temperature": 2}, {"w": 0.9, "tau": 2, "scale": 4}),
        ("kd", {"scale_kl": False, "temper_ce": True}, {"w": 0.5, "scale": 1, "ce_tau": 3}),
        ("kd_constant", {}, {"w": sigmoid(0.5)}),
    ],
)
def test_fixed_weight_losses(store, name, options, arguments):
    method, batch = build(store, name, options)
    logits, teacher = passes(method, batch)[1].logits, batch.extras["teacher_logits"]
    expected = student_loss(logits.numpy(), teacher.numpy(), batch.labels.numpy(), **arguments)
    np.testing.assert_allclose(method.update("network", batch)["loss"], expected, rtol=1e-9)


def test_equal_forecasts_give_the_mean_weight():
    np.testing.assert_allclose(adjusted_weights(torch.ones(8), 0.5, 0.1), sigmoid(0.5), rtol=1e-6)


@pytest.mark.parametrize(
    ("name", "freeze_bn", "owners"),
    [
        ("kd_f_adj", True, {"network": {"network", "readouts"}, "forecaster": {"forecaster"}}),
        ("kd_f_adj", False, {"network": {"network", "readouts"}, "forecaster": {"forecaster"}}),
        ("cdann", True, {"network": {"network"}, "discriminator": {"adversary"}}),
    ],
)
def test_each_phase_changes_only_its_own_state(store, name, freeze_bn, owners):
    method, batch = build(store, name, freeze_bn=freeze_bn)
    # Twice over, because Adam's momentum would move parameters that have no gradient.
    for phase in [*owners, *owners]:
        before = copy.deepcopy(method.state_dict())
        method.update(phase, batch)
        changed = {
            k for k, value in method.state_dict().items() if not torch.equal(value, before[k])
        }
        assert {key.split(".")[0] for key in changed} == owners[phase]
        assert any("running" in key for key in changed) == (not freeze_bn and phase == "network")


def test_neither_the_heads_nor_the_weights_send_gradients_to_the_student(store):
    method, batch = build(store, "kd_f_adj")
    network = copy.deepcopy(method.network)
    w = method.update("network", batch)["weight"]
    logits = network(batch.images).logits
    p = (batch.extras["teacher_logits"] / 3).softmax(1)
    kl = (p * (p.log() - (logits / 3).log_softmax(1))).sum(1)
    ce = torch.nn.functional.cross_entropy(logits, batch.labels, reduction="none")
    ((1 - w) * ce + w * 9 * kl).mean().backward()
    for ours, expected in zip(method.network.parameters(), network.parameters(), strict=True):
        torch.testing.assert_close(ours.grad, expected.grad)


@pytest.mark.parametrize(
    ("counted", "expected"),
    [(False, "n0 n1 f0 f1 f2 n2 n3 f3 f4 f5 n4 n5 f6 f7 f8"), (True, "n0 n1 f0 f1 f2 n2")],
)
def test_interleaving(store, counted, expected):
    options = {"student_steps": 2, "forecaster_steps": 3, "count_forecaster_steps": counted}
    turns = [turn for step in range(6) for turn in build(store, "kd_f", options)[0].turns(step)]
    assert " ".join(f"{turn.phase[0]}{turn.position}" for turn in turns) == expected
    assert all((turn.part == "forecaster") == (turn.phase == "forecaster") for turn in turns)

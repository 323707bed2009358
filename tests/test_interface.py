"""What a method can ask of the training loop, and what it can't get away with."""

import csv
from dataclasses import replace
from textwrap import dedent, indent

import numpy as np
import pytest
import timm
import torch
from safetensors.torch import load_file
from scipy.special import log_softmax
from support import make_spec

from readout_kd.batches.feed import Feed
from readout_kd.errors import UserError
from readout_kd.methods.base import method_class
from readout_kd.networks.backbone import Network
from readout_kd.runtime import Runtime
from readout_kd.train.evaluate import predict
from readout_kd.train.loop import run_steps
from readout_kd.train.resume import SavedState
from readout_kd.train.run import build_method, train_run

CPU = Runtime(torch.device("cpu"))
TEMPLATE = """
import collections, itertools, types
import numpy as np, torch, torch.nn.functional as F
from torch import nn
from readout_kd.methods.base import Frozen, Method

class Counter:
    count = 0
    def state_dict(self): return {{"count": self.count}}
    def load_state_dict(self, state): self.count = state["count"]

class Mine(Method):
    def setup(self):
        super().setup()
{setup}
    def loss(self, batch):
        outputs = self.network(batch.images)
        ce = F.cross_entropy(outputs.logits, batch.targets)
{loss}
{rest}
"""


@pytest.fixture
def spec_of(tmp_path):
    def write(setup="", loss="return ce", rest="", **train):
        parts = {"setup": (setup, 8), "loss": (loss, 8), "rest": (rest, 4)}
        filled = {name: indent(dedent(text), " " * depth) for name, (text, depth) in parts.items()}
        (path := tmp_path / "mine.py").write_text(TEMPLATE.format(**filled))
        return make_spec(str(path), **train)

    return write


@pytest.fixture
def train(store, tmp_path):
    return lambda spec, folder="run": train_run(spec, store, tmp_path / folder, runtime=CPU)


def history(folder):
    with (folder / "history.csv").open() as file:
        return [{name: float(value) for name, value in row.items()} for row in csv.DictReader(file)]


def test_what_setup_adds_is_trained(store, spec_of):
    spec = spec_of(
        "self.scale, self.layer = nn.Parameter(torch.ones(())), nn.Linear(3, 3)",
        "return F.cross_entropy(self.scale * self.layer(outputs.logits), batch.targets)",
        steps=1,
        head_lr=0.01,
    )
    method = build_method(spec, store, None, CPU)
    before = method.layer.bias.detach().clone()
    list(run_steps(method, Feed(store, CPU), spec.stream))
    moves = [method.scale.item() - 1, *(method.layer.bias - before).tolist()]
    assert np.abs(moves) == pytest.approx(0.01, rel=1e-3)


@pytest.mark.parametrize(
    ("setup", "loss", "settings", "message"),
    [
        ("", "self.late = nn.Linear(1, 1); return ce", {}, "No optimizer has `late.weight`"),
        ("self.heads = [nn.Linear(1, 1)]", "return ce", {}, r"has `heads\[0\].weight` and 1 more"),
        ("self.w = torch.ones(1, requires_grad=True)", "return ce * self.w[0]", {}, "has `w`"),
        ("self.optimizer = self.adam(self.network.model.fc)", "return ce", {}, "has `network."),
        ("self.network.tap_stages((1,))", "return outputs.stages[0].sum()", {}, "outputs.maps"),
        (
            "self.network.tap_stages((1,))",
            "return {'label': ce, 'size': outputs.stages[0].sum()}",
            {},
            "term `size` has no gradient",
        ),
        (
            "self.layer = nn.Linear(3, 1)",
            "return self.layer(outputs.logits.detach()).sum()",
            {},
            "given the network no gradient",
        ),
        ("", "return 0 * ce", {"weight_decay": 0.1}, "given the network no gradient"),
        ("", "return ce + batch.extras['teacher_features'].sum()", {}, 'List "features"'),
        ("", "return ce + self.task.teacher(batch.images).logits.sum()", {}, 'List "network"'),
        ("", "return {'val': ce}", {}, "`val_loss`, but that name is taken"),
    ],
)
def test_a_method_that_would_not_train_stops(
    train, spec_of, tmp_path, setup, loss, settings, message
):
    with pytest.raises(UserError, match=message):
        train(spec_of(setup, loss, steps=2, **settings))
    assert not (tmp_path / "run/run.json").exists()


def test_a_late_start_and_a_frozen_body_are_allowed(train, spec_of, caplog):
    setup = "self.network.model.layer1.requires_grad_(False); self.unused = nn.Linear(1, 1)"
    assert train(spec_of(setup, "return ce * (batch.step >= 4)")).failure is None
    assert "No gradient ever reached `unused.weight`" in caplog.text


@pytest.mark.parametrize("model", ["test_resnet", "test_vit"])
def test_a_penalty_on_a_map_trains_the_layers_up_to_it(store, spec_of, model):
    spec = spec_of(
        "self.network.tap_maps((2,))", "return outputs.maps[0].square().mean()", model=model
    )
    method = build_method(spec, store, None, CPU)
    next(run_steps(method, Feed(store, CPU), spec.stream))
    reached = {name for name, p in method.network.model.named_parameters() if p.grad is not None}
    last, following = ("layer2", "layer3") if model == "test_resnet" else ("blocks.3", "blocks.4")
    assert any(name.startswith(last) for name in reached)
    assert not any(name.startswith(following) for name in reached)


@pytest.mark.parametrize("name", ["test_resnet", "test_vit", "test_convnext", "test_efficientnet"])
def test_the_logits_come_from_the_features_under_dropout(name):
    model = timm.create_model(name, num_classes=3, drop_rate=0.5)
    network = Network(model, 160, freeze_bn=False)
    outputs = network(torch.rand(2, 3, 160, 160))
    assert outputs.features.shape == (2, network.feature_size)
    assert (outputs.features == 0).float().mean() > 0.3
    torch.testing.assert_close(model.get_classifier()(outputs.features), outputs.logits)


def test_a_frozen_copy_stays_as_it_was(store, spec_of):
    spec = spec_of("self.start = Frozen.copy_of(self.network)", freeze_bn=False, dropout=0.5)
    method, feed = build_method(spec, store, None, CPU), Feed(store, CPU)
    images = torch.rand(4, 3, 16, 16)
    before = method.start(images).logits
    for _ in run_steps(method, feed, spec.stream):
        predict(method, feed, np.arange(2))
    assert torch.equal(method.start(images).logits, before)
    assert not before.requires_grad
    assert all(name.startswith("network.") for name in method.state_dict())


def test_the_history_has_named_terms_and_the_validation_loss(train, spec_of, tmp_path):
    rule = "def checkpoint_score(self, validation): return validation.loss"
    record = train(spec_of(loss="return {'label': ce, 'clock': 0 * ce + batch.step}", rest=rule))
    rows = history(tmp_path / "run")
    assert [row["clock_loss"] for row in rows] == [1, 4]
    assert [row["loss"] - row["label_loss"] for row in rows] == pytest.approx([1, 4])
    # The rule above keeps the worst checkpoint.
    worst = max(rows, key=lambda row: row["val_loss"])
    assert record.best_step == worst["step"]
    saved = np.load(tmp_path / "run/predictions.npz")
    losses = -log_softmax(saved["val_logits"].astype(float), 1)
    losses = losses[np.arange(len(losses)), saved["val_label"]]
    by_domain = [losses[saved["val_domain"] == d].mean() for d in np.unique(saved["val_domain"])]
    assert worst["val_loss"] == pytest.approx(np.mean(by_domain), abs=1e-3)


@pytest.mark.parametrize(("sign", "kept"), [(1, 6), (-1, 3)])
def test_a_checkpoint_rule_decides_what_is_kept(train, spec_of, sign, kept):
    rule = f"def checkpoint_score(self, validation): return {sign} * validation.steps_done"
    assert train(spec_of(rest=rule)).best_step == kept


class Interrupted(BaseException):
    pass


def interrupt_at_step_4(job):
    save = SavedState.save

    def save_and_stop(self, state):
        if state.step == 4:
            save(self, state)
            raise Interrupted

    with pytest.MonkeyPatch.context() as patch, pytest.raises(Interrupted):
        patch.setattr(SavedState, "is_due", True)
        patch.setattr(SavedState, "save", save_and_stop)
        job()


SAVED = (
    """
    self.seen, self.recent = [], collections.deque(maxlen=2)
    self.table, self.array = collections.defaultdict(float), np.zeros(2)
    self.counter, self.layer = Counter(), nn.Identity()
    self.layer.calls = 0
    self.register_buffer("passing", torch.zeros(()), persistent=False)
    self.aliases = [self.network.model.fc.bias, self.network.model.fc.bias.data]
    self.constant = types.SimpleNamespace(double=lambda x: 2 * x, size=torch.ones(2))
    self.scheduler = torch.optim.lr_scheduler.StepLR(self.optimizer, 3, 0.5)
    """,
    """
    self.seen.append((ce.detach(), {int(batch.step)}))
    self.recent.append(np.float32(ce.item()))
    self.table[int(batch.step) % 2] += 1
    self.array += 1
    self.passing += 1
    self.counter.count += 1
    self.layer.calls += 1
    counts = len(self.seen) + self.table[0] + self.array[0] + self.counter.count + self.layer.calls
    scale = counts + sum(self.recent) + self.seen[0][0] + self.passing + self.aliases[1].sum()
    return ce * scale + self.aliases[0].sum()
    """,
    "def after_step(self, steps_done): self.scheduler.step()",
)


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        (SAVED, "Resuming after step 4"),
        (("self.rng = np.random.default_rng(0)", "return ce * self.rng.random()"), "`self.rng`"),
        (("self.n = (n for n in range(1, 9))", "return ce * next(self.n)"), "`self.n`"),
        (("", "self.old = Frozen.copy_of(nn.Linear(1, 1)); return ce"), "`self.old`"),
    ],
)
def test_state_is_restored_or_the_run_starts_again(train, spec_of, caplog, parts, message):
    caplog.set_level("INFO")
    spec = spec_of(*parts, steps=8)
    interrupt_at_step_4(lambda: train(spec, "parts"))
    assert train(spec, "parts").files == train(spec, "whole").files
    assert message in caplog.text


def test_tensorboard_shows_the_history_once_after_a_resume(train, tmp_path):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    interrupt_at_step_4(lambda: train(make_spec()))
    train(make_spec())
    logged = events.EventAccumulator(str(tmp_path / "run/tensorboard")).Reload()
    assert set(logged.Tags()["scalars"]) == {"loss", "val_acc", "val_loss"}
    for name in logged.Tags()["scalars"]:
        expected = [(row["step"], pytest.approx(row[name])) for row in history(tmp_path / "run")]
        assert [(event.step, event.value) for event in logged.Scalars(name)] == expected


def test_best_dg_runs_the_winner_with_its_settings(store, train, tmp_path):
    winner = make_spec("coral", {"gamma": 50}, role="teacher", lr=0.02, freeze_bn=False)
    arguments = {"teacher": train(winner, "teacher"), "winner_train": winner.train, "runtime": CPU}
    record = train_run(make_spec("best_dg"), store, tmp_path / "best", **arguments)
    assert record.selected == "coral"

    def same_as(spec, folder):
        train(replace(spec, role="student"), folder)
        one, other = (load_file(tmp_path / own / "model.safetensors") for own in ("best", folder))
        return all(torch.equal(one[name], other[name]) for name in one)

    assert same_as(winner, "winner")
    assert not same_as(replace(winner, options=make_spec("coral").options), "options")
    assert not same_as(replace(winner, train=make_spec().train), "train")


def test_a_users_file_runs_once_and_imports_what_lies_beside_it(tmp_path):
    (tmp_path / "tally_of_runs.py").write_text("runs = []")
    source = "from readout_kd.methods.erm import ERM\nfrom tally_of_runs import runs\n"
    source += "runs.append(1)\nclass Mine(ERM): runs = runs"
    (path := tmp_path / "mine.py").write_text(source)
    assert method_class(str(path)) is method_class(str(path))
    path.write_text(source + " + [2]")
    assert method_class(str(path)).runs == [1, 1, 2]

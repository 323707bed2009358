"""A replayed step against the eager one: on the GPU if there is one, or else a pretend one."""

import logging
from contextlib import nullcontext
from dataclasses import replace

import pytest
import torch
from pretend_cuda import pretend_cuda
from support import RUNNABLE, make_spec
from updates import STEPS, train

from readout_kd.methods.erm import ERM
from readout_kd.runtime import Runtime
from readout_kd.spec.entries import entry_of, teacher_needs
from readout_kd.train.resume import SavedState
from readout_kd.train.run import train_run
from readout_kd.train.teacher_outputs import store_teacher_outputs

USERS_FILE = """
from readout_kd.methods.erm import ERM
import torch

class Mine(ERM):
    {promise}

    def setup(self):
        super().setup()
        self.count, self.plain = 0, torch.ones((), device=self.task.runtime.device)
        self.register_buffer("buffer", self.plain.clone())
        self.learned = self.plain.clone().requires_grad_()
        self.optimizer.add_param_group({{"params": [self.learned]}})

    def loss(self, batch):
        {change}
        return super().loss(batch) * (self.count + self.plain + self.buffer + self.learned)
"""
# Ordinary PyTorch, which a replay would skip or aim at stale memory.
UNREPLAYABLE = ["self.count += 1", "self.plain = self.plain + 1", "self.buffer = self.buffer + 1"]


@pytest.fixture
def captured():
    with nullcontext() if torch.cuda.is_available() else pretend_cuda():
        runtime = Runtime.detect(make_spec())
        assert runtime.on_gpu and runtime.captured
        yield runtime


@pytest.fixture
def users_spec(tmp_path):
    def write(change, promise=""):
        (path := tmp_path / "mine.py").write_text(USERS_FILE.format(**locals()))
        return make_spec(str(path), steps=STEPS)

    return write


@pytest.mark.parametrize(
    ("name", "model"), [*((name, "test_resnet") for name in RUNNABLE), ("kd_f_adj", "test_vit")]
)
def test_capture_changes_no_bit(store, captured, name, model):
    spec = make_spec(name, model=model, steps=STEPS)
    eager = train(spec, store, replace(captured, captured=False))
    torch.testing.assert_close(train(spec, store, captured), eager, rtol=0, atol=0)


@pytest.mark.parametrize("change", UNREPLAYABLE)
def test_a_users_method_is_replayed_only_if_it_says_that_it_can_be(
    store, captured, users_spec, tmp_path, change
):
    def run(folder, runtime, promise=""):
        return train_run(users_spec(change, promise), store, tmp_path / folder, runtime=runtime)

    eager, default = run("eager", replace(captured, captured=False)), run("default", captured)
    assert (default.files, default.environment["captured"]) == (eager.files, False)
    false_promise = run("promised", captured, "replayable = True")
    assert false_promise.environment["captured"]
    assert false_promise.files != eager.files


class Interrupted(BaseException):
    pass


@pytest.mark.parametrize("name", [*RUNNABLE, UNREPLAYABLE[1]])
def test_a_captured_run_resumes_to_the_weights_of_an_eager_one(
    store, captured, users_spec, tmp_path, monkeypatch, caplog, name
):
    """With every ingredient on, and with a teacher whose outputs were captured too."""
    settings = {"freeze_bn": False, "dropout": 0.1, "recipe": True}
    spec = make_spec(name, **settings) if name in RUNNABLE else users_spec(name)
    spec = replace(spec, train=replace(spec.train, steps=20, eval_every=8))
    arguments = {"runtime": captured}
    if entry_of(spec.method).distils:
        folder, outputs = tmp_path / "teacher", tmp_path / "outputs"
        teacher = train_run(make_spec(role="teacher", steps=1), store, folder)
        features = "features" in teacher_needs(spec.method, spec.options)
        store_teacher_outputs(folder, spec.stream, store, outputs, features=features)
        arguments |= {"teacher": teacher, "teacher_outputs": outputs}
    eager = arguments | {"runtime": replace(captured, captured=False)}
    whole = train_run(spec, store, tmp_path / "whole", **eager)
    save = SavedState.save

    def save_and_stop(self, state):
        if state.step == 10:
            assert {weight.device.type for weight in state.best_weights.values()} == {"cpu"}
            save(self, state)
            raise Interrupted

    monkeypatch.setattr(SavedState, "is_due", True)
    monkeypatch.setattr(SavedState, "save", save_and_stop)
    with pytest.raises(Interrupted):
        train_run(spec, store, tmp_path / "parts", **arguments)
    with caplog.at_level(logging.INFO, "readout_kd"):
        resumed = train_run(spec, store, tmp_path / "parts", **arguments)
    assert "Resuming after step 10" in caplog.text
    assert f"Running on {torch.cuda.get_device_name()}" in caplog.text
    assert (resumed.failure, resumed.files) == (None, whole.files)
    assert resumed.environment["captured"] == entry_of(spec.method).replayable


def test_a_step_that_cannot_be_captured_runs_eagerly(store, captured, tmp_path, monkeypatch):
    spec = make_spec(steps=STEPS, dropout=0.1)
    expected = train_run(spec, store, tmp_path / "captured", runtime=captured)
    loss = ERM.loss
    monkeypatch.setattr(
        ERM, "loss", lambda self, batch: batch.labels.sum().item() * 0 + loss(self, batch)
    )
    record = train_run(spec, store, tmp_path / "eager", runtime=captured)
    assert (expected.environment["captured"], record.environment["captured"]) == (True, False)
    assert record.files == expected.files

"""A replayed step against the eager one: as a CUDA graph if there is a GPU, and taped if not."""

import logging
from dataclasses import replace

import pytest
import taped_graph
import torch
from support import RUNNABLE, make_spec, random_teacher
from updates import STEPS, train

from readout_kd.batches.teacher_cache import TeacherCache
from readout_kd.methods.erm import ERM
from readout_kd.runtime import Runtime
from readout_kd.train.resume import SavedState
from readout_kd.train.run import train_run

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
def captured(monkeypatch):
    if not torch.cuda.is_available():
        taped_graph.install(monkeypatch)
    return replace(Runtime.detect(make_spec()), captured=True)


@pytest.fixture
def users_spec(tmp_path):
    def write(change, promise=""):
        (path := tmp_path / "mine.py").write_text(USERS_FILE.format(**locals()))
        return make_spec(str(path), steps=STEPS)

    return write


@pytest.mark.parametrize("settings", [{}, {"freeze_bn": False, "dropout": 0.1, "recipe": True}])
@pytest.mark.parametrize("name", RUNNABLE)
def test_capture_changes_no_bit(store, captured, name, settings):
    spec = make_spec(name, steps=STEPS, **settings)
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


@pytest.mark.parametrize("name", ["kd_f_adj", "cdann", *UNREPLAYABLE])
def test_a_run_resumes_to_the_same_weights(
    store, captured, users_spec, tmp_path, monkeypatch, caplog, name
):
    spec = users_spec(name) if name in UNREPLAYABLE else make_spec(name, dropout=0.1, recipe=True)
    spec = replace(spec, train=replace(spec.train, steps=30))
    monkeypatch.setattr(TeacherCache, "read", lambda _: random_teacher(spec, store))
    teacher = train_run(make_spec(role="teacher"), store, tmp_path / "teacher")
    arguments = {"teacher": teacher, "teacher_outputs": tmp_path, "runtime": captured}
    whole = train_run(spec, store, tmp_path / "whole", **arguments)
    save = SavedState.save

    def save_and_stop(self, state):
        if state.step == 15:
            save(self, state)
            raise Interrupted

    monkeypatch.setattr(SavedState, "is_due", True)
    monkeypatch.setattr(SavedState, "save", save_and_stop)
    with pytest.raises(Interrupted):
        train_run(spec, store, tmp_path / "parts", **arguments)
    with caplog.at_level(logging.INFO, "readout_kd"):
        assert train_run(spec, store, tmp_path / "parts", **arguments).files == whole.files
    assert "Resuming after step 15" in caplog.text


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

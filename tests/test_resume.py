"""Runs that are killed, doubled or starved, against one that was left alone."""

import errno
import multiprocessing
import os
import random
import signal
from functools import partial

import pytest
import torch
from support import RUNNABLE, make_spec, random_teacher

from readout_kd.methods.base import method_class
from readout_kd.methods.erm import ERM
from readout_kd.runtime import Runtime
from readout_kd.train import run
from readout_kd.train.resume import SavedState

CPU = Runtime(torch.device("cpu"))
STEPS = 12


@pytest.fixture
def train(store, tmp_path, monkeypatch):
    """Saves after every step."""
    monkeypatch.setattr(SavedState, "is_due", True)
    teacher = run.train_run(make_spec(role="teacher", steps=1), store, tmp_path / "t", runtime=CPU)

    def train(name, folder, runtime=CPU, **settings):
        spec = make_spec(name, **{"steps": STEPS, "freeze_bn": False, "dropout": 0.1} | settings)
        monkeypatch.setattr(run.TeacherCache, "read", lambda _: random_teacher(spec, store))
        return run.train_run(
            spec,
            store,
            tmp_path / folder,
            teacher=teacher,
            teacher_outputs=tmp_path,
            runtime=runtime,
        )

    return train


def in_a_process(job):
    process = multiprocessing.get_context("fork").Process(target=job)
    process.start()
    return process


def killed_in(owner, function, call, job):
    """SIGKILL as the given call of a function ends. A save is cut short first."""

    def doomed():
        original, calls = getattr(owner, function), iter(range(1, 999))

        def wrapped(*arguments, **settings):
            result = original(*arguments, **settings)
            if next(calls) == call:
                if function == "save":
                    os.truncate(arguments[1], 1000)
                os.kill(os.getpid(), signal.SIGKILL)
            return result

        setattr(owner, function, wrapped)
        job()

    (process := in_a_process(doomed)).join()
    assert process.exitcode == -signal.SIGKILL


@pytest.mark.parametrize(
    ("name", "recipe"), [*((name, False) for name in RUNNABLE), ("kd_f_adj", True), ("dann", True)]
)
def test_a_killed_run_resumes_to_identical_files(train, tmp_path, name, recipe, caplog):
    caplog.set_level("INFO")
    train = partial(train, recipe=recipe)
    whole, rng = train(name, "whole"), random.Random(name)
    # After an update, which for two-phase methods is at or between a change of phase; in the
    # middle of a save; and while the results are being written.
    for owner, function, call in [
        (method_class(name), "update", rng.randint(2, 6)),
        (torch, "save", rng.randint(2, 4)),
        (run, "save_trained", 1),
    ]:
        killed_in(owner, function, call, lambda: train(name, "killed"))
    assert train(name, "killed").files == whole.files
    assert f"Resuming after step {STEPS}" in caplog.text
    assert not [*tmp_path.glob("killed/.resume*"), *tmp_path.glob("killed/.draft*")]


@pytest.mark.parametrize("damage", ["empty", "half", "one byte"])
def test_a_damaged_state_starts_the_run_again(train, tmp_path, damage, caplog):
    killed_in(ERM, "update", 5, lambda: train("erm", "killed"))
    (path,) = (tmp_path / "killed").glob(".resume-*")
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content[: {"empty": 0, "half": len(content) // 2}.get(damage)])
    assert train("erm", "killed").files == train("erm", "whole").files
    assert "is damaged" in caplog.text


def test_a_state_from_other_settings_is_not_used(train):
    killed_in(ERM, "update", 5, lambda: train("erm", "killed", lr=0.1))
    assert train("erm", "killed").files == train("erm", "whole").files


def disk_full(*_, **__):
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def test_a_full_disk_loses_nothing(train, monkeypatch, caplog):
    caplog.set_level("INFO")
    whole = train("erm", "whole")
    with monkeypatch.context() as full:
        full.setattr(torch, "save", disk_full)
        assert train("erm", "unsaved").files == whole.files
    with monkeypatch.context() as full, pytest.raises(OSError, match="No space"):
        full.setattr("readout_kd.networks.weights.save_file", disk_full)
        train("erm", "late")
    assert train("erm", "late").files == whole.files
    assert f"Resuming after step {STEPS}" in caplog.text


def test_two_live_copies_train_once(train, tmp_path, monkeypatch):
    whole, fit = train("erm", "whole"), run.fit

    def noted(*arguments):
        (tmp_path / f"pid{os.getpid()}").touch()
        return fit(*arguments)

    monkeypatch.setattr(run, "fit", noted)
    for process in [in_a_process(lambda: train("erm", "shared")) for _ in range(2)]:
        process.join()
        assert process.exitcode == 0
    assert train("erm", "shared").files == whole.files
    assert len(list(tmp_path.glob("pid*"))) == 1

"""Runs that are killed, doubled or starved, against one that was left alone."""

import errno
import multiprocessing
import os
import random
import signal
from functools import partial
from pkgutil import resolve_name

import pytest
import torch
from support import RUNNABLE, make_spec, random_teacher

from readout_kd.batches.store import ImageStore
from readout_kd.methods.base import method_class
from readout_kd.runtime import Runtime
from readout_kd.spec.records import RunRecord
from readout_kd.train import run
from readout_kd.train.resume import SavedState

CPU = Runtime(torch.device("cpu"))
STEPS = 12
# Autograd refuses to run in a fork of a process in which it has seen a GPU. These fork from a
# server that has only imported.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(
    [
        *("pytest", "torch._dynamo", "torch.utils.tensorboard"),
        *("readout_kd.datasets.prepare", "readout_kd.train.run"),
    ]
)


def train_in(root, images, name, folder, **settings):
    """Saves after every step."""
    store = ImageStore(images)
    spec = make_spec(name, **{"steps": STEPS, "freeze_bn": False, "dropout": 0.1} | settings)
    teacher = RunRecord(spec, {"code": ""}, {"model.safetensors": ""}, 0, {})
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(SavedState, "is_due", True)
        patch.setattr(run.TeacherCache, "read", lambda _: random_teacher(spec, store))
        return run.train_run(
            spec, store, root / folder, teacher=teacher, teacher_outputs=root, runtime=CPU
        )


@pytest.fixture
def train(store, tmp_path):
    return partial(train_in, tmp_path, store.folder)


def in_a_process(*job):
    process = PROCESSES.Process(target=partial(*job))
    process.start()
    return process


def die_after(owner, function, call, job):
    owner = resolve_name(owner) if function != "update" else method_class(owner)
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


def killed_in(owner, function, call, job):
    """SIGKILL as the given call of a module's function, or of a method's `update`, ends."""
    (process := in_a_process(die_after, owner, function, call, job)).join()
    assert process.exitcode == -signal.SIGKILL


def outcome(record):
    return record.files, {name: value for name, value in vars(record).items() if "_acc" in name}


@pytest.mark.parametrize("name", RUNNABLE)
def test_a_killed_run_resumes_to_identical_files(train, name, caplog):
    caplog.set_level("INFO")
    # For two-phase methods, at or between a change of phase. SWAD's valley has started by then.
    call = random.Random(name).randint(7, 11)
    killed_in(name, "update", call, partial(train, name, "killed"))
    assert outcome(train(name, "killed")) == outcome(train(name, "whole"))
    assert "Resuming after step" in caplog.text


@pytest.mark.parametrize("name", ["kd_f_adj", "dann", "swad"])
def test_a_run_killed_while_it_saves_resumes_too(train, tmp_path, name, caplog):
    caplog.set_level("INFO")
    job = partial(train, name, "killed", recipe=True)
    killed_in("torch", "save", 4, job)
    killed_in("readout_kd.train.run", "save_trained", 1, job)
    assert outcome(job()) == outcome(train(name, "whole", recipe=True))
    assert f"Resuming after step {STEPS}" in caplog.text
    assert not [*tmp_path.glob("killed/.resume*"), *tmp_path.glob("killed/.draft*")]


@pytest.mark.parametrize("damage", ["empty", "half", "one byte"])
def test_a_damaged_state_starts_the_run_again(train, tmp_path, damage, caplog):
    killed_in("erm", "update", 5, partial(train, "erm", "killed"))
    (path,) = (tmp_path / "killed").glob(".resume-*")
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content[: {"empty": 0, "half": len(content) // 2}.get(damage)])
    assert train("erm", "killed").files == train("erm", "whole").files
    assert "is damaged" in caplog.text


def test_a_state_from_other_settings_is_not_used(train):
    killed_in("erm", "update", 5, partial(train, "erm", "killed", lr=0.1))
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


def train_and_leave_a_mark(job, folder):
    fit = run.fit

    def noted(*arguments):
        (folder / f"pid{os.getpid()}").touch()
        return fit(*arguments)

    run.fit = noted
    job()


def test_two_live_copies_train_once(train, tmp_path):
    job = partial(train, "erm", "shared")
    for process in [in_a_process(train_and_leave_a_mark, job, tmp_path) for _ in range(2)]:
        process.join()
        assert process.exitcode == 0
    assert job().files == train("erm", "whole").files
    assert len(list(tmp_path.glob("pid*"))) == 1

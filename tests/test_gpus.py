"""Finding, checking and sharing GPUs. nvidia-smi is fake, and so is the torch that is asked."""

import os
import re
import subprocess
import sys
from collections import Counter
from contextlib import ExitStack

import pytest
import torch
from pretend_cuda import pretend_cuda
from project import Project
from support import make_spec

from readout_kd.errors import UserError
from readout_kd.runtime import Runtime
from readout_kd.util import gpus

CUDA_13 = {"cuda": "13.0", "built": ["sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120"]}
CUDA_12 = {"cuda": "12.6", "built": ["sm_50", "sm_60", "sm_70", "sm_75", "sm_80", "sm_90"]}
# In torch's own words.
OLD_DRIVER = "RuntimeError('The NVIDIA driver on your system is too old (found version 12040).')"
NO_CUDA = "AssertionError('Torch not compiled with CUDA enabled')"
MISMATCH = "RuntimeError('Error 803: system has unsupported display driver / cuda driver')"
MIG_LISTING = """\
GPU 0: NVIDIA A100-SXM4-40GB (UUID: GPU-0)
  MIG 3g.20gb     Device  0: (UUID: MIG-a)
  MIG 3g.20gb     Device  1: (UUID: MIG-GPU-0/2/0)
GPU 1: NVIDIA A100-SXM4-40GB (UUID: GPU-1)
"""
# Each Python process loads this. Training jobs keep the real torch, and note when they ran.
SITE = """
import atexit, os, sys
from types import SimpleNamespace as Fake

def note(event):
    with open({notes!r}, "a") as file:
        print(event, os.environ.get("CUDA_VISIBLE_DEVICES"), file=file)

def init():
    if {error}:
        raise {error}

if "readout_kd.util.torch_probe" in sys.orig_argv:
    note("asked")
    cards = [
        Fake(name=f"Card {{n}}", uuid=n, major=sm // 10, minor=sm % 10, total_memory=1 << 30)
        for n, sm in enumerate({capabilities})
    ]
    cuda = Fake(init=init, device_count=cards.__len__, get_device_properties=cards.__getitem__)
    cuda.get_arch_list = lambda: {built}
    sys.modules["torch"] = Fake(__version__="2.14.1", version=Fake(cuda={cuda!r}), cuda=cuda)
elif sys.orig_argv[-1].endswith("train.py"):
    note("started")
    atexit.register(note, "ended")
"""

without_a_gpu = pytest.mark.skipif(torch.cuda.is_available(), reason="there is a real GPU")


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Sets up GPUs of these compute capabilities. Returns a function that reads the notes."""
    (folder := tmp_path / "machine").mkdir()
    (notes := folder / "notes").touch()

    def set_up(*capabilities, build=CUDA_13, error=None, listing=None):
        if listing is None:
            listing = "".join(f"GPU {n}: Card (UUID: GPU-{n})\n" for n in range(len(capabilities)))
        (folder / "nvidia-smi").write_text(f"#!/bin/sh\nprintf '{listing}'\n")
        (folder / "nvidia-smi").chmod(0o755)
        site = SITE.format(notes=str(notes), error=error, capabilities=capabilities, **build)
        (folder / "sitecustomize.py").write_text(site)
        return lambda: notes.read_text().splitlines()

    for name in ("PATH", "PYTHONPATH"):
        monkeypatch.setenv(name, str(folder), prepend=os.pathsep)
    for name in (gpus.VISIBLE, "SLURM_JOB_GPUS"):
        monkeypatch.setenv(name, "")  # So that it is restored even if it wasn't set.
        monkeypatch.delenv(name)
    monkeypatch.setattr(gpus, "DEVICE_FILES", folder)
    monkeypatch.setattr(gpus, "ask_torch", gpus.ask_torch.__wrapped__)
    monkeypatch.chdir(tmp_path)
    return set_up


@pytest.mark.parametrize(
    ("capabilities", "setting", "said"),
    [
        ([90], {"error": OLD_DRIVER}, "driver is too old.*version 580 or later, or .*cu126"),
        ([90], {"error": OLD_DRIVER, "build": CUDA_12}, r"version 525 or later\."),
        ([90], {"error": NO_CUDA, "build": {"cuda": None, "built": []}}, "without CUDA.*Install"),
        ([90], {"error": MISMATCH}, "Error 803.*restart"),
        *(([sm], {}, f"no kernels.*{sm / 10}.*cu126") for sm in (60, 61, 70)),
        ([35], {}, "this old"),
        ([120], {"build": CUDA_12}, "newest CUDA"),
        ([86, 61, 86], {}, r"Card 1.*CUDA_VISIBLE_DEVICES=GPU-0,GPU-2\."),
        ([90], {"listing": "GPU 0: (UUID: GPU-0)\nGPU 1: (UUID: GPU-1)"}, "2 GPUs.*sees 1"),
    ],
)
def test_an_unusable_gpu_gets_its_remedy(machine, capabilities, setting, said):
    machine(*capabilities, **setting)
    with pytest.raises(UserError, match=f"{said}.*gpu: false"):
        gpus.visible_gpus()


@pytest.mark.parametrize(
    ("capabilities", "setting", "visible", "expected"),
    [
        ([75, 89, 121], {}, None, ["GPU-0", "GPU-1", "GPU-2"]),
        ([61, 70], {"build": CUDA_12}, None, ["GPU-0", "GPU-1"]),
        ([120], {"build": {"cuda": "12.6", "built": ["compute_90"]}}, None, ["GPU-0"]),
        ([90, 90], {}, "3, 1,-1,0", ["3", "1"]),
        ([80], {"listing": MIG_LISTING}, None, ["MIG-a", "MIG-GPU-0/2/0", "GPU-1"]),
        ([80], {}, "MIG-a,MIG-b", ["MIG-a", "MIG-b"]),
    ],
)
def test_each_usable_gpu_counts(machine, monkeypatch, capabilities, setting, visible, expected):
    machine(*capabilities, **setting)
    if visible:
        monkeypatch.setenv(gpus.VISIBLE, visible)
    assert gpus.visible_gpus() == expected


def test_gpus_are_found_without_nvidia_smi(machine, monkeypatch):
    machine(90, 90)
    monkeypatch.setenv("PATH", "")
    (gpus.DEVICE_FILES / "nvidia0").touch()
    assert gpus.visible_gpus() == ["0", "1"]


@pytest.mark.parametrize(
    ("capabilities", "visible"), [([], None), ([70], ""), ([70], "-1"), ([70], "NoDevFiles")]
)
def test_torch_is_not_asked_without_a_sign_of_a_gpu(machine, monkeypatch, capabilities, visible):
    notes = machine(*capabilities)
    if visible is not None:
        monkeypatch.setenv(gpus.VISIBLE, visible)
    with gpus.claim_gpu(wanted=True):
        assert (gpus.visible_gpus(), notes()) == ([], [])


@without_a_gpu
@pytest.mark.parametrize("given_by", [gpus.VISIBLE, "SLURM_JOB_GPUS"])
def test_a_job_that_cannot_use_the_gpu_it_was_given_stops(machine, monkeypatch, given_by):
    machine()
    monkeypatch.setenv(given_by, "0")
    with gpus.claim_gpu(wanted=True), pytest.raises(UserError, match="gpu: false"):
        Runtime.detect(make_spec())
    with gpus.claim_gpu(wanted=False):
        assert not Runtime.detect(make_spec()).on_gpu


@without_a_gpu
def test_predicting_takes_the_cpu_where_training_would_stop(machine, monkeypatch):
    machine(90)
    with pretend_cuda(), monkeypatch.context() as patch:
        patch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_100"])
        patch.setattr(torch.version, "cuda", "13.0")
        assert not Runtime.plain().on_gpu
        with pytest.raises(UserError, match="no kernels"):
            Runtime.detect(make_spec())


def test_jobs_share_the_gpus_evenly_and_a_killed_one_frees_its_place(machine):
    notes = machine(80, listing=MIG_LISTING)
    script = (
        "import os; from readout_kd.util.gpus import claim_gpu\n"
        "with claim_gpu(True): print(os.environ['CUDA_VISIBLE_DEVICES'], flush=True); input()"
    )
    with ExitStack() as running:

        def job():
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            process = subprocess.Popen([sys.executable, "-c", script], **pipes)
            running.enter_context(process)
            running.callback(process.kill)
            return process

        jobs = [job() for _ in range(6)]
        claimed = [process.stdout.readline().strip() for process in jobs]
        assert Counter(claimed) == {"MIG-a": 2, "MIG-GPU-0/2/0": 2, "GPU-1": 2}
        jobs[4].kill()
        jobs[4].wait()
        assert job().stdout.readline().strip() == claimed[4]
    assert notes() == []


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path / "project", {gpus.VISIBLE: None})


def test_an_unusable_gpu_stops_the_workflow_with_one_message(machine, project):
    notes = machine(90, error=OLD_DRIVER)
    output = project.run(fails=True)
    assert output.count("driver is too old") == 1 and "Traceback" not in output
    assert notes() == ["asked None"]
    assert project.would_train(resources={"gpu": False}) == (2, 2, 3)
    assert notes() == ["asked None"]


@without_a_gpu
def test_one_gpu_gets_one_job_at_a_time(machine, project):
    """Three jobs need no teacher. Each stops at once, since its torch can't use the fake GPU."""
    notes = machine(90)
    assert "gpu: false" in project.run(fails=True)
    assert [note.split()[0] for note in notes()] == ["asked", *["started", "ended"] * 3]


def test_every_gpu_gets_a_job_however_few_the_cores(machine, project):
    def threads():
        plan = project.run("-n", resources={"threads": 4})
        return set(re.findall(r"rule train_\w+:\n(?:    .*\n)*    threads: (\d+)", plan)) or {"1"}

    machine(90, 90)
    assert threads() == {"1"}
    project.environment = {gpus.VISIBLE: ""}
    assert threads() == {"2"}

"""`readout-kd doctor`: its checks can fail, and its estimate counts what there is to do."""

import shutil
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
import yaml
from project import CONFIG, Project
from support import make_spec

from readout_kd.config.experiment import read_experiment
from readout_kd.doctor import estimate, examine, paths, timing
from readout_kd.doctor.command import doctor
from readout_kd.doctor.estimate import Estimate
from readout_kd.doctor.paces import Paces
from readout_kd.errors import UserError
from readout_kd.plan.costs import Pace
from readout_kd.plan.jobs import Jobs
from readout_kd.plan.work import Work
from readout_kd.runtime import Runtime
from readout_kd.spec.model_sizes import SHIPPED
from readout_kd.util import gpus
from readout_kd.util.gpu_problems import TorchReport
from readout_kd.util.torch_probe import probe

CPU = Runtime(torch.device("cpu"))


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    """A folder with a config, and a doctor that checks a tiny model briefly, on the CPU."""
    project = Project(tmp_path / "project")
    (project.folder / "x.yaml").write_text(yaml.safe_dump(CONFIG))
    monkeypatch.chdir(project.folder)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setattr(gpus, "ask_torch", lambda: TorchReport(**probe()))
    monkeypatch.setattr(timing, "SECONDS_TO_TIME", 0.01)
    monkeypatch.setattr(timing, "import_seconds", lambda: 5)
    monkeypatch.setattr(examine, "check_spec", lambda on_gpu: tiny_spec())
    return project


def tiny_spec():
    return replace(paths.check_spec(on_gpu=False), model="test_resnet", image_size=16)


def estimate_of(parallel=1, **changes):
    experiment = read_experiment(CONFIG | changes)
    return Estimate(experiment, Jobs(experiment).remaining_work(), SHIPPED, 2, parallel)


def test_a_sound_machine_gets_a_report_and_an_estimate(project, capsys):
    assert doctor([project.folder / "x.yaml"], ["seeds=[0,1]"], cores=1) == 0
    output = capsys.readouterr().out
    for expected in (torch.__version__, "fp32, eager", "10 training runs", "ms (timed)", "Disk"):
        assert expected in output
    assert not (project.folder / "results").exists()


def test_an_unusable_gpu_gets_a_remedy(monkeypatch, capsys):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    monkeypatch.setattr(gpus, "ask_torch", lambda: TorchReport("2.14.1+cpu", None, "no CUDA"))
    assert doctor([], []) == 1
    assert "pytorch.org" in capsys.readouterr().out


def reuse_the_first_batch(step):
    first = {}
    return lambda inputs: step(first.setdefault("batch", inputs))


def stop_after_warming_up(step):
    reports = []

    def replay(inputs):
        if len(reports) < 3:
            reports.append(step(inputs))
        return reports[-1]

    return replay


@pytest.mark.parametrize("fault", [reuse_the_first_batch, stop_after_warming_up])
def test_a_faulty_capture_is_found(fault, monkeypatch, capsys):
    monkeypatch.setattr(Runtime, "capture", lambda self, step: fault(step))
    assert doctor([], [], cores=1) == 1
    assert "differs from plain PyTorch" in capsys.readouterr().out


@pytest.mark.parametrize("wrong", [torch.zeros_like, torch.neg, lambda values: values * torch.nan])
def test_one_layers_wrong_gradient_is_found(wrong, tmp_path, monkeypatch):
    check, build = paths.PathCheck(tiny_spec(), tmp_path), paths.build_method
    assert check(CPU).update_error < 0.05

    def build_with_fault(*arguments):
        method = build(*arguments)
        next(method.network.model.parameters()).register_hook(wrong)
        return method

    monkeypatch.setattr(paths, "build_method", build_with_fault)
    assert not check(CPU).agrees


def test_every_path_is_tried_and_one_that_fails_gets_a_remedy(monkeypatch, capsys):
    def compile_network(self, network):
        if self.compiled:
            raise RuntimeError("Python.h: No such file")

    fastest = replace(CPU, compiled=True, captured=True)
    monkeypatch.setattr(Runtime, "detect", lambda spec: fastest)
    monkeypatch.setattr(Runtime, "capture", lambda self, step: step)
    monkeypatch.setattr(Runtime, "compile_network", compile_network)
    assert doctor([], [], cores=1) == 1
    output = capsys.readouterr().out
    assert "fp32, eager" in output and "fp32, captured" in output
    assert output.count("Python.h") == output.count("python3-dev") == 2


def test_too_little_disk_or_memory_is_a_problem(project, monkeypatch, capsys):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=1000))
    monkeypatch.setattr(examine.os, "sysconf", lambda name: 1000)
    assert doctor([project.folder / "x.yaml"], [], cores=1) == 1
    output = capsys.readouterr().out
    assert "Free some space" in output and "fewer `--cores`" in output
    assert "ms (scaled from what was timed)" in output


@pytest.mark.parametrize(
    ("files", "overrides", "cores"), [([], ["seeds=1"], 1), (["x.yaml"], ["seeds"], 1), ([], [], 0)]
)
def test_bad_arguments_are_refused(project, files, overrides, cores):
    with pytest.raises(UserError):
        doctor([project.folder / file for file in files], overrides, cores)


def test_a_model_that_there_is_no_time_for_is_scaled_from_the_others(tmp_path):
    work = Work("train", 100, 3, 16, make_spec(), source_domains=3)
    found = [Paces(SHIPPED, False, 1, tmp_path, 0, slow).of([work]) for slow in ([1], [2, 8])]
    assert found[1][0][work].train == pytest.approx(4 * found[0][0][work].train)
    assert found[1][1] == {"test_resnet"}


def test_parallel_jobs_divide_the_time_until_stages_wait_for_each_other(monkeypatch):
    for constant in ("WORKFLOW_SECONDS", "SECONDS_PER_JOB"):
        monkeypatch.setattr(estimate, constant, 0)

    def seconds(parallel):
        found = estimate_of(parallel)
        return found.wall_seconds(dict.fromkeys(found.model_jobs, Pace(100, 0, 0, 0, 0)))

    # Two teachers, then the outputs for two streams, then three students.
    assert [seconds(parallel) for parallel in (1, 2, 50)] == pytest.approx([700, 350, 300], abs=1)


def test_disk_counts_each_kept_model_once():
    # test_resnet's saved weights take 1.5 MB.
    assert estimate_of().disk().results == pytest.approx(5 * 1.5e6, rel=0.02)
    pruned = estimate_of(resources={"keep_unselected": False}).disk()
    assert pruned.results == pytest.approx(4 * 1.5e6, rel=0.02)
    assert pruned.resources == 72 * 16 * 16 * 3

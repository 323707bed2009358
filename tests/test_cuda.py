"""The compiled, captured step against the eager one. These need a GPU."""

from dataclasses import replace

import pytest
import torch
from support import RUNNABLE, make_spec, make_store, write_dataset
from updates import STEPS, train

from readout_kd.batches.teacher_cache import TeacherCache
from readout_kd.runtime.device import MIN_STEPS_TO_COMPILE, Runtime
from readout_kd.spec.records import RunRecord
from readout_kd.train.run import train_run
from readout_kd.train.teacher_outputs import store_teacher_outputs

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    root = tmp_path_factory.mktemp("shapes")
    return make_store(write_dataset(root / "images"), root / "store", size=32)


@pytest.fixture
def fast():
    torch._dynamo.reset()
    return Runtime.detect(make_spec(steps=MIN_STEPS_TO_COMPILE))


def compare(spec, store, runtime, loss_tolerance, move_tolerance):
    eager = train(spec, store, replace(runtime, bf16=False, compiled=False, captured=False))
    reports, moves = train(spec, store, runtime)
    torch.testing.assert_close(reports, eager[0], rtol=loss_tolerance, atol=loss_tolerance)
    for part, expected in eager[1].items():
        assert (moves[part] - expected).norm() < move_tolerance * expected.norm(), part


@pytest.mark.parametrize(("name", "recipe"), [*((name, False) for name in RUNNABLE), ("kd", True)])
def test_the_compiled_captured_step_matches_the_eager_one(store, fast, name, recipe):
    spec = make_spec(name, size=32, steps=STEPS, lr=5e-5, recipe=recipe)
    compare(spec, store, replace(fast, bf16=False), loss_tolerance=1e-3, move_tolerance=0.02)


@pytest.mark.parametrize(
    ("name", "model", "freeze_bn"),
    [("mldg", "test_resnet", True), ("mmd", "test_vit", True), ("kd_f_adj", "test_resnet", False)],
)
def test_the_default_path_stays_close_to_fp32(store, fast, name, model, freeze_bn, monkeypatch):
    if model == "test_vit":
        monkeypatch.setattr("readout_kd.runtime.compiling.MAX_PARAMETERS_TO_COMPILE_WHOLE", 0)
    spec = make_spec(name, model=model, size=32, steps=STEPS, lr=5e-5, freeze_bn=freeze_bn)
    compare(spec, store, fast, loss_tolerance=0.1, move_tolerance=0.6)


@pytest.mark.parametrize("whole", [True, False])
def test_resnet18_compiled_whole_or_by_block_matches_the_eager_one(store, fast, whole, monkeypatch):
    monkeypatch.setattr("readout_kd.runtime.compiling.MAX_PARAMETERS_TO_COMPILE_WHOLE", 1e9 * whole)
    spec = make_spec(model="resnet18", size=32, steps=6, lr=1e-6)
    compare(spec, store, replace(fast, bf16=False), loss_tolerance=2e-3, move_tolerance=0.05)


def test_streaming_and_a_second_run_change_no_bit(store, fast):
    spec = make_spec("kd_f_adj", size=32, steps=STEPS)
    first, second = (train(spec, store, fast, resident) for resident in (True, False))
    torch.testing.assert_close(first, second, rtol=0, atol=0)


def test_captured_teacher_outputs_match_eager_ones(store, fast, tmp_path):
    spec = make_spec(role="teacher", size=32, steps=STEPS)
    train_run(spec, store, tmp_path)
    record, logits = RunRecord.read(tmp_path / "run.json"), []
    for runtime in (replace(fast, bf16=False), Runtime(torch.device("cpu"))):
        store_teacher_outputs(tmp_path, spec.stream, store, tmp_path / "outputs", runtime)
        logits.append(TeacherCache(tmp_path / "outputs", record, spec.stream, store.content).read())
    torch.testing.assert_close(*logits, rtol=1e-3, atol=1e-4)

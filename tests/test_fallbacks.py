"""Runs whose fast path fails, against one that was left alone."""

import logging
from dataclasses import replace

import pytest
import torch
from pretend_cuda import pretend_cuda
from support import make_spec
from updates import train

from readout_kd.batches.feed import Feed
from readout_kd.errors import UserError
from readout_kd.methods.erm import ERM
from readout_kd.runtime import Runtime, with_fallbacks
from readout_kd.runtime.capture import CaptureFailed
from readout_kd.train.resume import SavedState
from readout_kd.train.run import train_run

CPU = Runtime(torch.device("cpu"))
FAST = replace(CPU, compiled=True, captured=True)
OUT_OF_MEMORY = [
    torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB."),
    torch.AcceleratorError("CUDA error: out of memory"),
    RuntimeError("GET was unable to find an engine to execute this computation"),
    RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
    RuntimeError("cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED"),
]


@pytest.mark.parametrize(
    ("error", "resident", "while_capturing"),
    [*((error, False, False) for error in OUT_OF_MEMORY), (OUT_OF_MEMORY[0], True, True)],
)
def test_savings_come_cheapest_first_and_then_advice(store, resident, error, while_capturing):
    tried = []

    def job(runtime):
        feed = Feed(store, runtime, resident and runtime.may_hold_images)
        tried.append((feed.resident is not None, runtime.captured, runtime.recompute))
        assert runtime.compiled
        try:
            raise error
        except RuntimeError as first:
            if while_capturing and runtime.captured:
                raise CaptureFailed("operation failed due to a previous error") from first
            raise

    with pytest.raises(UserError, match="batch_per_domain"):
        with_fallbacks(job, FAST)
    paths = [(True, True, False), (False, True, False), (False, False, False), (False, False, True)]
    assert tried == paths[0 if resident else 1 :]


def test_an_error_that_no_path_avoids_is_raised_as_it_is():
    def job(runtime):
        raise (UserError if runtime.bf16 else KeyError)(f"compiled={runtime.compiled}")

    with pytest.raises(KeyError, match="compiled=False"):
        with_fallbacks(job, FAST)
    with pytest.raises(UserError, match="compiled=True"):
        with_fallbacks(job, replace(FAST, bf16=True))


@pytest.mark.parametrize(("model", "freeze_bn"), [("test_vit", True), ("test_resnet", False)])
def test_running_out_of_memory_goes_on_from_the_last_save_with_the_same_maths(
    store, tmp_path, monkeypatch, model, freeze_bn
):
    spec = make_spec(model=model, freeze_bn=freeze_bn, dropout=0.1, recipe=True)
    whole, loss, updates = train_run(spec, store, tmp_path / "whole", runtime=CPU), ERM.loss, []

    def hungry(method, batch):
        if len(updates) == 4 and not method.network.model.grad_checkpointing:
            raise torch.OutOfMemoryError
        updates.append(method.network.model.grad_checkpointing)
        return loss(method, batch)

    monkeypatch.setattr(SavedState, "is_due", True)
    monkeypatch.setattr(ERM, "loss", hungry)
    frugal = train_run(spec, store, tmp_path / "frugal", runtime=CPU)
    assert updates == [False] * 4 + [True] * 2
    assert frugal.environment["activation_checkpointing"]
    assert frugal.files == whole.files


@pytest.mark.parametrize("model", ["test_resnet", "test_efficientnet"])
@pytest.mark.parametrize("name", ["erm", "mldg", "dann"])
def test_checkpointing_updates_batch_norm_once(store, name, model):
    spec = make_spec(name, model=model, freeze_bn=False, steps=4)
    frugal = train(spec, store, replace(CPU, recompute=True))
    torch.testing.assert_close(frugal, train(spec, store, CPU), rtol=0, atol=0)


def test_validation_that_runs_out_of_memory_repeats_no_training(store, tmp_path, monkeypatch):
    whole, predict = train_run(make_spec(), store, tmp_path / "whole", runtime=CPU), ERM.predict

    def hungry(method, images):
        if len(images) > 5:
            raise OUT_OF_MEMORY[2]
        return predict(method, images)

    monkeypatch.setattr(ERM, "predict", hungry)
    frugal = train_run(make_spec(), store, tmp_path / "frugal", runtime=CPU)
    assert frugal.environment == whole.environment
    assert (frugal.val_acc, frugal.test_acc) == (whole.val_acc, whole.test_acc)
    assert frugal.files["model.safetensors"] == whole.files["model.safetensors"]


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a real GPU")
def test_a_torch_without_the_private_names_that_we_use_trains_uncompiled(
    store, tmp_path, monkeypatch, caplog
):
    monkeypatch.delattr("torch._inductor.decomposition.fast_random_decomps")
    with pretend_cuda(), caplog.at_level(logging.WARNING, "readout_kd"):
        runtime = replace(Runtime.detect(make_spec()), compiled=True)
        record = train_run(make_spec(), store, tmp_path, runtime=runtime)
    assert (record.environment["compiled"], record.environment["captured"]) == (False, True)
    assert caplog.text.count("Going on without compiling") == 1

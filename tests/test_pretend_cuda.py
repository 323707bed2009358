"""The pretend GPU must refuse what a real one does, or the tests that use it prove nothing."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from pretend_cuda import pretend_cuda
from support import make_spec
from updates import STEPS, train

from readout_kd.deploy.torch_classifier import TorchClassifier
from readout_kd.doctor import paths, timing
from readout_kd.runtime import Runtime
from readout_kd.train.run import train_run

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="there is a real GPU")


def test_tensors_and_their_gradients_stay_on_their_device():
    with pretend_cuda():
        layer, host = torch.nn.Linear(2, 2).to("cuda"), torch.ones(2)
        layer(host.cuda()).sum().backward()
        assert layer.weight.grad.is_cuda and not host.is_cuda
        assert layer.bias.grad.cpu().numpy().tolist() == [1, 1]
        with pytest.raises(RuntimeError, match="same device"):
            layer(host)
        with pytest.raises(TypeError, match="numpy"):
            layer.bias.grad.numpy()
    assert not layer.weight.is_cuda and not torch.cuda.is_available()


@pytest.mark.parametrize(
    "step",
    [
        lambda x: x.sum().item(),
        lambda x: x.tolist(),
        lambda x: x.cpu(),
        lambda x: x[x > 0],
        lambda x: x[[0, 1]],
        lambda x: x.unique(),
        lambda x: torch.ones(2).to(x.device),
        lambda x: torch.tensor(1.0, device=x.device),
    ],
)
def test_a_capture_refuses_to_talk_to_the_host(step):
    with pretend_cuda():
        step(x := torch.ones(2, device="cuda"))
        with pytest.raises(RuntimeError, match="capturing"), torch.cuda.CUDAGraph():
            step(x)


@pytest.mark.parametrize("resident", [True, False])
def test_the_cuda_branches_do_the_maths_of_the_cpus(store, resident):
    spec = make_spec("kd_f_adj", steps=STEPS, recipe=True)
    expected = train(spec, store, Runtime(torch.device("cpu")))[0]
    with pretend_cuda() as gpu:
        reports = train(spec, store, replace(Runtime.detect(spec), bf16=False), resident)[0]
    assert len(gpu.graphs) == 2 and all(graph.replays > 1 for graph in gpu.graphs)
    torch.testing.assert_close(reports, expected, rtol=1e-2, atol=1e-3)


def test_a_saved_model_predicts_the_same_on_either_device(store, tmp_path):
    train_run(make_spec(), store, tmp_path)
    path, pixels = tmp_path / "model.safetensors", np.array(store.images[:8])
    with pretend_cuda():
        classifier = TorchClassifier(path)
        assert classifier.runtime.on_gpu
        logits = classifier.logits(pixels)
    np.testing.assert_allclose(logits, TorchClassifier(path).logits(pixels), atol=1e-5)


def test_doctor_checks_a_captured_step(tmp_path, monkeypatch):
    monkeypatch.setattr(timing, "SECONDS_TO_TIME", 0.01)
    spec = make_spec(steps=timing.ENOUGH_STEPS, lr=paths.LEARNING_RATE)
    with pretend_cuda() as gpu:
        runtime = replace(Runtime.detect(spec), bf16=False, compiled=False)
        assert paths.PathCheck(spec, tmp_path)(runtime).agrees
    assert gpu.graphs[0].replays > 1

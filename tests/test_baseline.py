"""The benchmarks' baseline must do the same work as the product, or the ratios mean nothing."""

import numpy as np
import pytest
import torch
from support import make_spec, randomise_norms

from benchmarks.baseline import updates
from benchmarks.baseline.job import plain_run
from readout_kd.methods.base import Batch
from readout_kd.runtime import Runtime
from readout_kd.spec.catalog import ALGORITHMS
from readout_kd.train.run import build_method

pytestmark = pytest.mark.skipif(updates.DEVICE.type != "cpu", reason="compares on the CPU")


@pytest.mark.parametrize("name", ALGORITHMS)
def test_both_sides_make_the_same_updates(store, name, monkeypatch, request):
    torch.set_default_dtype(torch.float64)
    request.addfinalizer(lambda: torch.set_default_dtype(torch.float32))
    monkeypatch.setattr(np.random, "permutation", lambda _: [2, 0, 1])
    monkeypatch.setattr(np.random, "beta", lambda *_: 0.3)
    method = build_method(make_spec(name, lr=updates.LR), store, None, Runtime(updates.DEVICE))
    torch.manual_seed(0)
    model = randomise_norms(updates.plain_model("test_resnet", 3, 16))
    update = updates.plain_update(name, model, domains=3)
    network = randomise_norms(method.network)
    draws = {"domain_order": torch.tensor([2, 0, 1]), "mixup_lambda": torch.full((3,), 0.3)}
    for step in range(3):
        images, labels = torch.rand(12, 3, 16, 16), torch.randint(3, (12,))
        method.update(method.turns(step)[0].phase, Batch(images, labels, draws))
        update(
            list(
                zip(((images - network.mean) / network.std).chunk(3), labels.chunk(3), strict=True)
            )
        )
    torch.testing.assert_close(model.state_dict(), network.model.state_dict(), atol=1e-8, rtol=0)


@pytest.mark.parametrize(("every_split", "workers", "evaluations"), [(True, 1, 3), (False, 0, 2)])
def test_the_baselines_evaluation_schedule(store, every_split, workers, evaluations):
    images = store.folder.parent / "images"
    accuracy, times = plain_run(images, make_spec(), None, workers, every_split)
    assert 0 <= accuracy <= 100
    assert len(times) == evaluations

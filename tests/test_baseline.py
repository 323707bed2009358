"""The benchmarks' baseline must do the same work as the product, or the ratios mean nothing."""

import numpy as np
import pytest
import torch
from support import make_spec, randomise_norms, write_dataset

from benchmarks.baseline import job, updates
from readout_kd.batches.splits import split_domain
from readout_kd.methods.base import Batch
from readout_kd.runtime import Runtime
from readout_kd.spec.catalog import ALGORITHMS
from readout_kd.train.run import build_method


@pytest.fixture(autouse=True)
def on_the_cpu(monkeypatch):
    for module in (updates, job):
        monkeypatch.setattr(module, "DEVICE", torch.device("cpu"))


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
    assert len(job.plain_run(images, make_spec(), None, workers, every_split)[1]) == evaluations


@pytest.mark.parametrize("every_split", [True, False])
def test_the_baseline_learns_and_reports_the_held_out_domain(tmp_path, monkeypatch, every_split):
    """Two classes trade names there, so a model that has learned gets just the third right."""
    held_out = write_dataset(tmp_path, per_class=8) / "d"
    for old, new in [("dots", "spare"), ("rows", "dots"), ("spare", "rows")]:
        (held_out / old).rename(held_out / new)
    monkeypatch.setattr(updates, "LR", 3e-3)
    accuracy, _ = job.plain_run(tmp_path, make_spec(steps=80, eval_every=40), None, 0, every_split)
    tested = split_domain(24, 0, 3)["train"]
    assert accuracy == pytest.approx(100 * np.mean(tested < 8))

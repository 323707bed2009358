"""Students of other families: they train with every kind of method, and export."""

import numpy as np
import pytest
import torch
from support import RUNNABLE, make_spec, make_store, random_teacher

from readout_kd.batches.feed import Feed
from readout_kd.deploy.export import export_model
from readout_kd.deploy.onnx_classifier import OnnxClassifier
from readout_kd.runtime import Runtime
from readout_kd.train import run
from readout_kd.train.loop import run_steps

CPU = Runtime(torch.device("cpu"))
# Between them: a head with hidden layers, depthwise blocks, tokens, and only three stages.
MODELS = ["mobilenetv3_small_050", "test_efficientnet", "test_vit", "pit_ti_224"]


@pytest.fixture(scope="module")
def larger(store, tmp_path_factory):
    return make_store(store.folder.parent / "images", tmp_path_factory.mktemp("larger"), size=32)


@pytest.mark.parametrize("model", MODELS)
def test_every_method_moves_the_whole_student(larger, model):
    for name in RUNNABLE:
        spec = make_spec(name, model=model, size=32, steps=2, recipe=True, freeze_bn=False)
        teacher = random_teacher(spec, larger)
        method = run.build_method(spec, larger, None, CPU, teacher)
        before = [p.clone() for p in method.parameters()]
        steps = run_steps(method, Feed(larger, CPU), spec.stream, teacher)
        assert all(v.isfinite().all() for step in steps for one in step for v in one.values())
        # A bias just before a BatchNorm may get no gradient.
        moved = [not torch.equal(*pair) for pair in zip(before, method.parameters(), strict=True)]
        assert np.mean(moved) > 0.9, name


@pytest.mark.parametrize("model", ["mobilenetv3_small_050", "test_vit"])
def test_a_student_with_readouts_exports_without_them(larger, model, tmp_path, monkeypatch):
    spec = make_spec("kd_f_adj", model=model, size=32, recipe=True)
    teacher = run.train_run(make_spec(role="teacher", size=32, steps=1), larger, tmp_path / "t")
    monkeypatch.setattr(run.TeacherCache, "read", lambda _: random_teacher(spec, larger))
    run.train_run(spec, larger, tmp_path, teacher=teacher, teacher_outputs=tmp_path)
    export_model(tmp_path / "model.safetensors", tmp_path / "export", {})
    saved = np.load(tmp_path / "predictions.npz")
    assert saved["test_readouts"].shape[1] == 4
    exported = OnnxClassifier(tmp_path / "export/model.onnx")
    found = exported.logits(larger.images[saved["test_row"]])
    np.testing.assert_allclose(found, saved["test_logits"], atol=2e-3, rtol=2e-3)

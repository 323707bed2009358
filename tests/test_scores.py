"""The steady and the oracle's scores, against runs that keep those very weights."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from support import FOLD, make_spec

from readout_kd.batches.feed import Feed
from readout_kd.runtime import Runtime
from readout_kd.train import loop, scores
from readout_kd.train.evaluate import predict
from readout_kd.train.run import build_method, train_run

CPU = Runtime(torch.device("cpu"))


@pytest.fixture
def predicted(monkeypatch):
    """The rows and logits of every evaluation. A score is the logits' sum, which rarely ties."""
    calls = []

    def noted(method, feed, rows):
        found = predict(method, feed, rows)
        calls.append((rows.tobytes(), found["logits"].tobytes()))
        return found

    for module in (loop, scores):
        monkeypatch.setattr(module, "predict", noted)
    for module in ("train.scores", "train.run"):
        monkeypatch.setattr(f"readout_kd.{module}.accuracy", lambda p: float(p["logits"].sum()))
    return calls


@pytest.mark.parametrize("settings", [{}, {"freeze_bn": False}, {"average": 0.2}])
def test_the_steady_score_is_that_of_a_run_that_averages(store, tmp_path, predicted, settings):
    plain = train_run(make_spec(steps=8, **settings), store, tmp_path / "plain", runtime=CPU)
    spec = make_spec(steps=8, eval_every=8, **settings | {"average": 0.5})
    averaged = train_run(spec, store, tmp_path / "averaged", runtime=CPU)
    assert (plain.steady_val_acc, plain.steady_test_acc) == (averaged.val_acc, averaged.test_acc)
    assert plain.steady_test_acc != plain.test_acc


@pytest.mark.parametrize("average", [0, 0.5])
def test_the_oracles_scores_are_the_last_steps(store, tmp_path, predicted, average):
    spec = make_spec(steps=8, freeze_bn=False, average=average)
    record = train_run(spec, store, tmp_path, runtime=CPU)
    method, feed = build_method(spec, store, None, CPU), Feed(store, CPU)
    list(loop.run_steps(method, feed, spec.stream))
    rows = store.oracle_rows(FOLD), store.test_rows(FOLD)
    assert not np.intersect1d(*rows).size
    expected = tuple(float(predict(method, feed, own)["logits"].sum()) for own in rows)
    assert (record.oracle_val_acc, record.oracle_test_acc) == expected


@pytest.mark.parametrize("average", [0, 0.2, 0.5])
@pytest.mark.parametrize("validations", [[2.0, 1.0], [1.0, 2.0]])
def test_nothing_is_evaluated_twice(store, tmp_path, predicted, monkeypatch, average, validations):
    remaining = iter(validations)
    monkeypatch.setattr(loop, "accuracy", lambda _: next(remaining))
    train_run(make_spec(steps=8, eval_every=4, average=average), store, tmp_path, runtime=CPU)
    assert len(set(predicted)) == len(predicted)


def test_a_final_model_has_a_steady_validation_score_only(store, tmp_path):
    spec = replace(make_spec(), fold=replace(FOLD, held_out=None))
    record = train_run(spec, store, tmp_path, runtime=CPU)
    scored = {name for name, value in vars(record).items() if "_acc" in name and value is not None}
    assert scored == {"val_acc", "steady_val_acc"}

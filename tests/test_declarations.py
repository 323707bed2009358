"""What is read from a method's source: its options, search ranges and needs."""

import json
from dataclasses import asdict, fields
from hashlib import sha256

import pytest

from readout_kd.config.experiment import read_experiment
from readout_kd.errors import UserError
from readout_kd.plan.grid import Plan
from readout_kd.plan.search import draw_trial
from readout_kd.spec.catalog import ALGORITHMS, METHODS
from readout_kd.spec.entries import entry_of, teacher_needs
from readout_kd.spec.settings import Fold, RunSpec

# Digests of what release 0.1 drew, on which stored trials depend.
DRAWS = {
    **dict.fromkeys(["erm", "kd", "kd_f_adj", "best_dg"], "1751d0a1e4f5"),
    **dict.fromkeys(["coral", "mmd"], "7956d0f61b32"),
    **dict.fromkeys(["dann", "cdann"], "3c28a94c4a54"),
    **{"groupdro": "6dc9bc252fe1", "mixup": "5c94af46e6d2", "mldg": "b506112eda9e"},
}
MINE = """
class Mine(Distiller):
    from_teacher = ("features", "network")

    class Options:
        temperature: float = 2.0
        shares: tuple[float, ...] = bounded((0.5, 1.0), ge=0)
        depth: int = bounded(2, ge=1)

    class Search:
        depth = Powers(2, 1, 4)

    class Train:
        freeze_bn = False
"""


@pytest.fixture
def students(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def plan(source, trials=1, **settings):
        (tmp_path / "mine.py").write_text(source)
        config = {"datasets": ["pacs"], "seeds": [0], "held_out": ["a"], "trials": trials}
        experiment = read_experiment(config | {"methods": [{"method": "mine.py", **settings}]})
        runs = Plan(experiment, {"pacs": list("abcd")}).runs
        return [spec for spec in runs if spec.role == "student"]

    return plan


@pytest.mark.parametrize("method", DRAWS)
def test_draws_are_those_of_stored_trials(method):
    folds = [Fold("pacs", "art", seed) for seed in range(3)]
    draws = [draw_trial(fold, method, trial) for fold in folds for trial in range(100)]
    assert sha256(json.dumps(draws, sort_keys=True).encode()).hexdigest()[:12] == DRAWS[method]


def test_every_algorithm_with_options_has_ranges_and_the_default_is_the_papers():
    further = ["swad", "miro", "sagm", "erm_plus_plus", "dkd", "dist", "kd_standardized"]
    assert all(METHODS[name].search for name in [*ALGORITHMS, *further] if name != "erm")
    default = read_experiment({"datasets": ["pacs"]}).algorithms
    assert [entry.method for entry in default] == list(ALGORITHMS)
    assert len(default) == 8


def test_a_users_declarations_reach_its_runs(students):
    first, *others = students(MINE, trials=30, shares=3)
    assert (first.options.shares, first.options.temperature) == ((3.0,), 2.0)
    assert not first.train.freeze_bn
    depths = {spec.options.depth for spec in others}
    assert len(depths) > 5
    assert depths <= set(range(2, 16))
    assert teacher_needs(first.method, first.options) == {"features", "network"}
    assert RunSpec.from_dict(json.loads(json.dumps(asdict(first)))) == first
    assert students(MINE, freeze_bn=True)[0].train.freeze_bn


def test_a_subclass_inherits_options_and_needs_but_no_ranges_or_promises(students):
    (spec,) = students("class Mine(dann.DANN): pass")
    entry = entry_of(spec.method)
    assert (entry.extends, entry.min_sources) == ("dann", 2)
    assert fields(entry.options) == fields(METHODS["dann"].options)
    assert (entry.search, entry.replayable) == ({}, False)
    (spec,) = students("class Mine(KD): pass", feature_weight=1)
    assert teacher_needs(spec.method, spec.options) == {"logits", "features"}


@pytest.mark.parametrize(
    ("old", "new", "settings", "message"),
    [
        ("", "", {"temperature": -1}, "greater than 0"),
        ("", "", {"depth": 0}, "greater than or equal to 1"),
        ("", "", {"shares": [1, -1]}, "`shares` has a value outside its limits"),
        ("= 2.0", "= -2.0", {}, "line 6: the default of `temperature` is outside"),
        ("ge=1", "min=1", {}, "line 8: a setting needs"),
        ("(0.5, 1.0)", '("a",)', {}, "line 7: a setting needs"),
        ("Powers(2, 1, 4)", "Powers(2, -3, 4)", {}, "range of `depth` goes outside"),
        ("Powers(2, 1, 4)", "Choice()", {}, "line 11: a range is"),
        ("Powers(2, 1, 4)", "[1, 2]", {}, "line 11: a range is"),
        ("depth = P", "dept = P", {}, "`dept` isn't one of its options"),
        ('("features", "network")', '("network")', {}, "`from_teacher` must be a tuple"),
        ("freeze_bn", "freeze", {}, "freeze_bn"),
    ],
)
def test_a_mistake_is_named_before_any_job(students, old, new, settings, message):
    with pytest.raises(UserError, match=message):
        students(MINE.replace(old, new), **settings)

"""Claims, comparisons and the ladder, on made-up results whose right answers are known."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import yaml
from scipy import stats
from synthetic import write_results
from test_report import CHECKOUT, DOMAINS, ROOT, elsewhere, markdown, numbers, table  # noqa: F401

from readout_kd.analysis import claims
from readout_kd.analysis.ladder import ladder
from readout_kd.analysis.paired import gains
from readout_kd.analysis.report import write_report
from readout_kd.analysis.results import Results
from readout_kd.analysis.statistics import Estimate, Verdict
from readout_kd.config.experiment import read_experiment
from readout_kd.errors import UserError

PACS = {"pacs": DOMAINS["pacs"]}
BASE = {"name": "x", "datasets": ["pacs"], "algorithms": ["erm"]}
TEACHER = "resnet152.tv_in1k"


def report_on(methods, scores, **config):
    config = BASE | {"methods": methods} | config
    write_results(config, PACS, scores)
    write_report(config)
    return config


def by_label(**levels):
    return lambda spec: (90.0, float(levels.get(spec.label, 50) + spec.fold.seed))


def test_each_score_has_its_own_verdict():
    def scores(spec):
        ours, seed = spec.method == "kd_f_adj", spec.fold.seed
        steady = {"steady_test_acc": 60 + seed + ours * [-0.05, 0, 0.08][seed]}
        return 90.0, 70.0 + ours * [-2, 1, 2.5][seed], steady

    report_on(["kd", "kd_f_adj"], scores)
    (row,) = table("claims", "Claim").values()
    assert list(row)[:8] == [
        *("Teacher", "Claim", "Paper", "Ours", "95% interval", "Verdict", "Seeds", "Unit")
    ]
    assert (row["Ours"], row["Verdict"]) == ("+0.50", "inconclusive")
    low, high = stats.ttest_1samp([-0.05, 0, 0.08], 0).confidence_interval()
    assert row["Steady 95% interval"] == f"[{low:+.2f}, {high:+.2f}]"
    assert (row["Steady verdict"], row["Steady seeds needed"]) == ("smaller than claimed", "")
    deviation = np.std([-2, 1, 2.5], ddof=1)
    needed = next(n for n in range(3, 999) if stats.t.ppf(0.975, n - 1) * deviation / n**0.5 < 0.5)
    assert row["Seeds needed"] == str(needed)


def test_a_seed_stored_without_the_steady_score_counts_for_the_protocol_only():
    def scores(spec):
        old = (spec.fold.seed, spec.fold.held_out, spec.method) == (0, "photo", "kd")
        return 90.0, 70.0, {} if old else {"steady_test_acc": 60.0}

    report_on(["erm", "kd"], scores)
    row = table("claims", "Claim")["KD beats ERM"]
    assert (row["Seeds"], row["Steady seeds"]) == ("3 of 3", "2 of 3")


def test_the_papers_effect_is_that_on_the_domains_held_out():
    report_on(["erm", "kd"], by_label(), held_out=["photo"])
    rows = markdown(f"published_pacs_{TEACHER}").splitlines()
    erm, kd = (float(row.split("|")[3]) for row in rows if "| published |" in row)
    assert f"{kd - erm:+.1f} (" in table("claims", "Claim")["KD beats ERM"]["Paper"]


@pytest.mark.parametrize("seeds", [3, 5])
def test_no_verdict_is_wrong_more_often_than_its_interval_promises(seeds):
    """The folds of a seed share most of their noise, which a test over folds would miss.

    A verdict is most often wrong where the truth is at its edge: zero, or the claimed size.
    """
    config = BASE | {"methods": ["erm", "kd"], "seeds": list(range(seeds))}
    write_results(config, PACS, by_label())
    results, rng = Results(read_experiment(config)), np.random.default_rng(0)
    sides = [results.paper_entry(method, TEACHER) for method in ("kd", "erm")]
    students = [(spec, run) for spec, run in results.records.items() if spec.role == "student"]
    claimed, repeats, at_zero, at_claimed = 0.4, 1000, Counter(), Counter()
    for _ in range(repeats):
        luck = rng.normal(0, 0.2, (seeds, 2))
        for spec, run in students:
            accuracy = 70 + luck[spec.fold.seed, int(spec.method == "kd")] + rng.normal(0, 0.1)
            results.records[spec] = replace(run, test_acc=accuracy)
        found = gains(results, *sides, ["pacs"])["protocol"]
        at_zero[found.verdict(claimed)] += 1
        shifted = replace(found, values=tuple(value + claimed for value in found.values))
        at_claimed[shifted.verdict(claimed)] += 1
    low, high = stats.binom.interval(0.999, repeats, 0.025)
    assert low <= at_zero[Verdict.SUPPORTED] <= high
    assert low <= at_zero[Verdict.CONTRADICTED] <= high
    assert at_claimed[Verdict.SMALLER] <= high
    # And they are given where they are right.
    assert min(at_zero[Verdict.SMALLER], at_claimed[Verdict.SUPPORTED]) > 0.2 * repeats


def test_the_seeds_needed_are_the_fewest_that_give_a_verdict():
    rng = np.random.default_rng(1)

    def with_seeds(found, count):
        spread = stats.zscore(np.arange(count), ddof=1) * np.std(found.values, ddof=1)
        return Estimate(tuple(found.mean + spread), count)

    samples = [Estimate(tuple(rng.normal(0.2, 1, 4)), 4) for _ in range(40)]
    unsettled = [found for found in samples if found.verdict(0.4) is Verdict.INCONCLUSIVE]
    assert len(unsettled) > 20
    for found in unsettled:
        needed = found.seeds_needed(0.4, 1000)
        assert with_seeds(found, needed).verdict(0.4) is not Verdict.INCONCLUSIVE
        assert with_seeds(found, needed - 1).verdict(0.4) is Verdict.INCONCLUSIVE
    assert Estimate((-1, 1), 2).seeds_needed(None, 1000) is None


@pytest.mark.parametrize("own", [{"temperature": 1}, {"lr": 0.1}, {"augment": {"mix": 0.5}}])
@pytest.mark.parametrize("label", ["kd", "tuned"])
def test_a_claim_binds_to_the_papers_settings_whatever_the_label(own, label):
    tuned = {"method": "kd", "label": label} | own
    plain = {"method": "kd", "label": "plain", "temperature": 3}
    config = report_on(["erm", tuned, plain], by_label(plain=53, kd=70, tuned=70), seeds=[0])
    assert [row["Ours"] for row in table("claims", "Claim").values()] == ["+3.00"]
    write_report(config | {"methods": ["erm", tuned]})
    assert not table("claims", "Claim")
    assert f"settings of their own: {label}." in markdown("claims")


def pairs():
    rows = (ROOT / "tables/comparisons.csv").read_text().splitlines()[1:]
    return {tuple(cells[1:3]): cells[4] for cells in (row.split(",") for row in rows)}


def test_entries_are_compared_with_their_baselines_and_as_the_config_says():
    Path("mine.py").write_text("class Mine(KD): pass")
    methods = ["erm", "coral", "kd", "mine.py", {"method": "kd", "label": "hot", "temperature": 9}]
    scores = by_label(coral=51, kd=53, mine=57, hot=65)
    config = report_on(methods, scores, algorithms=["erm", "coral"])
    natural = {
        ("CORAL", "ERM"): "+1.00",
        ("KD", "ERM"): "+3.00",
        ("mine", "KD"): "+4.00",
        ("hot", "KD"): "+12.00",
        ("CORAL (as teacher)", "ERM (as teacher)"): "+1.00",
    }
    assert pairs() == natural
    config["compare"] = [["Mine", "hot"], {"entry": "mine", "baseline": "coral"}, ["kd", "erm"]]
    write_report(config)
    assert pairs() == natural | {("mine", "hot"): "-8.00", ("mine", "CORAL"): "+6.00"}
    assert not Results(read_experiment(config)).problems()


@pytest.mark.parametrize(
    ("compare", "message"),
    [
        ([["kd", "ermm"]], r"compare\[0\].*Did you mean 'erm'"),
        ([["kd", "KD"]], "with itself"),
        (["kd", "erm"], "two labels"),
        ([["kd", "erm", "kd_f"]], "two labels"),
        ([["kd", "coral"]], "must both be"),
    ],
)
def test_a_comparison_that_cant_be_made_is_refused(compare, message):
    with pytest.raises(UserError, match=message):
        read_experiment({"datasets": ["pacs"], "compare": compare})


def test_the_ladders_steps_add_up_and_span_missing_rungs():
    half = {"method": "kd_constant", "label": "half", "mu": 0}
    methods = ["kd", half, "kd_constant", "kd_shuffled", "kd_f_adj"]
    config = report_on(methods, by_label(half=49, kd_constant=51, kd_shuffled=55, kd_f_adj=63))
    assert {step: row["Gain"] for step, row in table("ladder", "Step").items()} == {
        "Less data": "-1.00",
        "A higher weight": "+2.00",
        "Spread in the weights": "+4.00",
        "The forecaster's ordering": "+8.00",
        "The whole gain over KD": "+13.00",
    }
    write_report(config | {"methods": ["kd", "kd_constant", "kd_f_adj"]})
    assert table("ladder", "Step")["Less data and a higher weight"]["Gain"] == "+1.00"
    write_report(config | {"methods": ["kd", "kd_f_adj"]})
    assert not list(ROOT.glob("tables/ladder*"))


def test_a_wider_spread_gets_steps_of_its_own():
    wide = [{"method": m, "label": f"{m}1", "sigma": 1} for m in ("kd_shuffled", "kd_f_adj")]
    methods = ["kd", "kd_constant", "kd_shuffled", "kd_f_adj", *wide]
    steps = ladder(Results(read_experiment(BASE | {"methods": methods})), TEACHER)
    assert [(step.lower.label, step.upper.label) for step in steps if "= 1" in step.text] == [
        ("kd_constant", "kd_shuffled1"),
        ("kd_shuffled1", "kd_f_adj1"),
        ("kd", "kd_f_adj1"),
    ]


def test_a_users_method_is_compared_with_the_one_that_it_extends():
    Path("mine.py").write_text("class Mine(AdjustedKD): pass")
    report_on(["kd", "kd_f_adj", "mine.py"], by_label(), seeds=[0])
    assert set(pairs()) == {("KD+F+ADJ", "KD"), ("mine", "KD+F+ADJ")}


@pytest.mark.parametrize("name", ["paper", "paper-pinned", "pacs-claims"])
def test_the_shipped_configs_test_every_claim_and_rung(name):
    config = yaml.safe_load((CHECKOUT / f"config/{name}.yaml").read_text())
    results = Results(read_experiment(config))
    teacher = results.teachers[0]
    assert len([*claims.tested_claims(results, teacher)]) == len(claims.CLAIMS)
    steps = [step.text for step in ladder(results, teacher) if not step.is_total]
    assert len(steps) == 5 + 3
    assert not [text for text in steps if " and " in text]


def test_oracle_selection_has_its_own_table_and_reaches_no_other():
    def scores(spec):
        val, test, oracle_val, oracle_test = [(90, 50, 10, 99), (80, 60, 20, 77)][spec.trial]
        return val, test, {"oracle_val_acc": oracle_val, "oracle_test_acc": oracle_test}

    report_on(["erm"], scores, trials=2, seeds=[0])
    assert numbers(table("oracle_selection_pacs")["ERM"], "photo", "Avg.") == [77, 77]
    assert "help from the held-out" in markdown("oracle_selection_pacs").partition("| Method")[0]
    assert numbers(table("table07")["ERM"], "photo", "Avg.") == [50, 50]


def test_the_teacher_used_is_the_winner_by_validation_in_each_domain():
    def scores(spec):
        coral = spec.method == "coral"
        return 80.0 + (coral == (spec.fold.held_out == "photo")), 40.0 if coral else 60.0

    report_on(["kd"], scores, algorithms=["erm", "coral"], seeds=[0])
    used = table(f"teachers_pacs@{TEACHER}", "Algorithm")["The teacher used"]
    assert numbers(used, "photo", "sketch", "Avg.") == [40, 60, 55]


def test_the_forecasters_table():
    report_on(["kd", "kd_f_adj", "kd_f_adj_no_uncertainty"], by_label(), seeds=[0])
    columns = "AUC, same-domain validation", "AUC, new domain", "Spread of weights"
    found = [numbers(row, *columns) for row in table("forecaster").values()]
    assert found == [[1, 1, 0.02], [0.5, 0.5, 0.02]]

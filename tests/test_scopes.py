"""Reports and model cards say what each score is on, and promise no more."""

import json
import re

import pytest
from synthetic import add_notice, write_results
from test_report import DOMAINS, FIGURES, ROOT, elsewhere, markdown, numbers, table  # noqa: F401

from readout_kd.analysis import report
from readout_kd.analysis.model_card import write_model_card
from readout_kd.analysis.results import Results
from readout_kd.config.experiment import read_experiment
from readout_kd.spec.model_files import CONFIG, KEY

SHOP = {"name": "shop", "path": "anywhere"}
BASE = {"name": "x", "algorithms": ["erm"], "methods": ["erm", "kd"], "final": True}
OWN_SPLIT = {"train": 8, "validation": 0, "test": 2}
ABOUT = {
    **dict.fromkeys(["model", "processor"], "x"),
    **dict.fromkeys(["parameters", "latency_ms", "image_size", "mean", "std"], 1),
    "classes": ["cat", "dog"],
    "origins": {},
}


def scores(spec):
    taught, seed = spec.method == "kd", spec.fold.seed
    return 90.0 + seed + taught, (80.0 if spec.fold.held_out is None else 50.0) + seed + 2 * taught


def card(config, folder):
    (folder := ROOT / "export" / folder).mkdir(parents=True)
    (folder / CONFIG).write_text(json.dumps({KEY: ABOUT}))
    write_model_card(Results(read_experiment(config)), folder / "README.md")
    return re.sub(" +", " ", (folder / "README.md").read_text())


@pytest.mark.parametrize(
    ("splits", "label", "first", "gain"),
    [({}, "validation", 90, "+1.00"), ({"all": OWN_SPLIT}, "test", 80, "+2.00")],
)
def test_one_domain_promises_nothing_about_a_new_one(splits, label, first, gain, monkeypatch):
    monkeypatch.setattr(report, "FIGURES", FIGURES)
    wide = {"method": "kd_f_adj", "label": "wide", "sigma": 1}
    config = BASE | {"datasets": [SHOP], "methods": ["erm", "kd", "kd_constant", "kd_f_adj", wide]}
    write_results(config, {"shop": ["all"]}, scores, splits={"shop": splits})
    report.write_report(config)
    assert numbers(table("table03")["ERM"], f"shop (same-domain {label})") == [first + 1]
    assert numbers(table("table06")["ERM"], f"Same-domain {label}") == [first + 1]
    assert table("comparisons", "Entry")["KD"]["Difference"] == gain
    assert not table("claims", "Claim")
    text = card(config, "shop/erm")
    assert f"**Accuracy on same-domain {label} images: 75.0% (95% interval 59.8 to 85.8).**" in text
    for shown in (text, (ROOT / "report.html").read_text()):
        assert "say nothing about a new domain" in shown
        denials = r"say nothing about a new domain|claims are about new domains"
        assert not re.search("new domain|held-out", re.sub(denials, "", shown), re.I)


def test_scores_of_different_kinds_are_never_averaged():
    config = BASE | {"datasets": [SHOP, "pacs"]}
    write_results(config, {"shop": ["all"], "pacs": DOMAINS["pacs"]}, scores)
    report.write_report(config)
    row = table("table03")["ERM"]
    assert numbers(row, "PACS", "Avg.", "shop (same-domain validation)") == [51, 51, 91]
    assert table("claims", "Claim")["KD beats ERM"]["Ours"] == "+2.00"
    finals = table("final_models", "Export")
    expected = "Expected on a new domain (%)"
    assert [finals[f"export/{name}/erm"][expected] for name in ("pacs", "shop")] == ["51.0", ""]


def test_chosen_sources_are_named_and_not_set_beside_the_paper():
    config = BASE | {"datasets": [{"name": "pacs", "sources": ["photo"]}]}
    write_results(config, {"pacs": DOMAINS["pacs"]}, scores)
    report.write_report(config)
    assert numbers(table("table07")["ERM"], "sketch", "Avg. (from photo)") == [51, 51]
    assert "photo" not in table("table07")["ERM"]
    assert all("trained only on photo" in markdown(n) for n in ("claims", "table03", "table07"))
    assert not list(ROOT.glob("tables/published*"))
    final, fold = card(config, "pacs/erm"), card(config, "pacs/sketch/seed1/erm")
    assert r"from 120 images of art\_painting, cartoon, sketch, each scored by" in final
    assert "**Accuracy on a new domain: 75.0%" in fold
    assert "from 40 images of sketch." in fold
    for text in (final, fold):
        assert "trained only on photo" in text
        assert not re.search("every domain|all 4", text)


def test_a_final_models_test_split_is_same_domain(monkeypatch):
    config, splits = BASE | {"datasets": [SHOP]}, {"shop": dict.fromkeys("ab", OWN_SPLIT)}
    write_results(config, {"shop": ["a", "b"]}, scores, splits=splits)
    report.write_report(config)
    columns = "Expected on a new domain (%)", "Same-domain test (%)"
    assert numbers(table("final_models")["ERM"], *columns) == [51, 80]
    kinds = {name: row["tested_on"] for name, row in table("../summary/runs", "held_out").items()}
    assert kinds == {"a": "new domain", "b": "new domain", "": "same-domain test"}
    add_notice(monkeypatch, "Old code.")
    text = card(config, "shop/erm")
    assert "**Expected accuracy on a new domain: 75.0%" in text
    assert "| a | same-domain test | 40 | 75.0 |" in text
    assert text.index("Old code.") < text.index("75.0")

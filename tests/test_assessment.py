"""Which student is shipped, and what the report and the terminal say of it."""

import csv
import re
from dataclasses import replace
from itertools import permutations
from pathlib import Path

import numpy as np
import pytest
from sklearn import metrics
from synthetic import write_results

from readout_kd.analysis import report
from readout_kd.analysis.assessment import assessments
from readout_kd.analysis.choice import export_choice
from readout_kd.analysis.results import Results
from readout_kd.config.experiment import read_experiment
from readout_kd.spec.records import RunRecord
from readout_kd.util.files import file_digest

ROOT = Path("results/x")
MARKUP = "<script>alert(1)</script> $x^$ | =1+1"
CONFIG = {
    "name": "x",
    "datasets": [{"name": "mine", "path": "mine"}],
    "seeds": [0],
    "methods": ["erm", "linear_probe"],
    "final": "best",
}
ADAPTED = {
    "methods": ["erm", {"method": "pseudo_label", "images": "new"}],
    "teachers": [{"model": "resnet50", "algorithms": "linear_probe"}],
}


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def experiment(skill, classes=("ok", "bad"), label=None, domains="abc", splits=None, **changes):
    """`skill` gives, for a run and a split, how far the label's logit stands out from noise."""
    config = CONFIG | changes
    splits = splits and {"mine": dict.fromkeys(domains, splits)}
    plan = write_results(
        config, {"mine": list(domains)}, lambda _: (50, 50), classes, splits=splits
    )
    label = np.arange(400) % len(classes) if label is None else label
    for spec in plan.runs:
        folder, arrays = plan.folder(spec), {}
        domain = domains.index(spec.fold.held_out or "a")
        for split in ("val", "test"):
            logits = np.random.default_rng(domain).normal(size=(len(label), len(classes)))
            logits += np.eye(len(classes))[label] * skill(spec, split)
            own = {"label": label, "logits": logits, "prediction": logits.argmax(1)}
            own |= {
                "row": np.arange(len(label)) + len(label) * domain,
                "domain": label * 0 + domain,
            }
            arrays |= {f"{split}_{name}": values for name, values in own.items()}
        np.savez(folder / "predictions.npz", **arrays)
        record = RunRecord.read(folder / "run.json")
        files = record.files | {"predictions.npz": file_digest(folder / "predictions.npz")}
        replace(record, files=files).write(folder / "run.json")
    return config


def assessed(config):
    (found,) = assessments(Results(read_experiment(config)))
    return found


@pytest.mark.parametrize(("lead", "chosen"), [(-1, "erm"), (0.002, "erm"), (1, "linear_probe")])
def test_the_frozen_model_is_shipped_where_fine_tuning_hurts_a_new_domain(lead, chosen):
    def skill(spec, split):
        return 2 + (spec.method == "linear_probe") * (lead if split == "test" else -lead)

    found = assessed(experiment(skill))
    assert found.series.label == chosen
    assert "help" in found.caveats[0]


@pytest.mark.parametrize("methods", [*permutations(["erm", "kd", "linear_probe"])])
def test_a_tie_goes_to_the_first_entry_in_both_the_export_and_the_report(methods):
    teachers = [{"model": name, "algorithms": "erm"} for name in ("resnet50", "resnet34")]
    config = experiment(
        lambda spec, _: 1 + (spec.method != "erm"), methods=[*methods], teachers=teachers
    )
    exported = export_choice(Results(read_experiment(config)), ROOT / "export/mine/best").series
    assert exported == assessed(config).series
    assert exported.label == next(name for name in methods if name != "erm")


@pytest.mark.parametrize("domains", ["a", "abc"])
def test_a_test_split_neither_chooses_nor_calibrates(domains):
    def with_test_skill(level):
        def skill(spec, split):
            return level * (spec.method == "erm") if split == "test" else 1 + (spec.method != "erm")

        splits = {"train": 9, "validation": 0, "test": 9}
        found = assessed(experiment(skill, domains=domains, splits=splits))
        return found.series.label, found.temperature

    assert with_test_skill(5) == with_test_skill(0)
    assert with_test_skill(5)[0] == "linear_probe"


@pytest.mark.parametrize(
    ("teacher", "chosen", "said"),
    [(3, "pseudo_label", "which had none"), (0.5, "erm", "weren't used")],
)
def test_unlabelled_images_are_used_if_their_teacher_is_good_and_reach_no_fold(
    teacher, chosen, said
):
    config = experiment(lambda spec, _: teacher if spec.role == "teacher" else 2, **ADAPTED)
    runs = Results(read_experiment(config)).plan.runs
    assert [run.fold.held_out for run in runs if run.method == "pseudo_label"] == [None]
    found = assessed(config)
    assert (found.series.label, said in found.caveats[-1]) == (chosen, True)
    assert found.answers.accuracy == assessed(config | {"methods": ["erm"]}).answers.accuracy


def test_a_teacher_at_chance_labels_nothing_even_for_a_student_that_is_no_better():
    found = assessed(experiment(lambda *_: -0.05, **ADAPTED))
    assert found.series.label == "erm" and "weren't used" in found.caveats[-1]


def test_a_model_that_never_says_defect_is_called_no_better_than_the_commonest_class():
    label = (np.arange(1000) % 100 == 0) * 1
    config = experiment(lambda *_: np.where(label, -9, 9)[:, None], label=label, domains="a")
    report.write_report(config)
    for name in ("report.html", "summary/result.txt"):
        text = (ROOT / name).read_text().replace("&#39;", "'")
        assert "no better than always answering 'ok', the commonest class" in text
        assert "fewer than half of the images of bad (0% of 10)" in text


def test_the_report_of_many_classes_leads_with_shipping_and_keeps_names_as_text():
    classes = [MARKUP, *(f"class {number}" for number in range(344))]
    config = experiment(lambda *_: 3, classes, label=np.arange(700) % 345)
    report.write_report(config)
    page = (ROOT / "report.html").read_text()
    assert re.findall(r"<h2[^>]*>(.*?)</h2>", page)[0] == "Can I ship this?"
    assert not any(word in page for word in ("<script", "Claims", "Table 3", "Oracle"))
    assert "&lt;script&gt;" in page and len(page) < 1e6

    with (ROOT / "tables/domains_mine.csv").open() as file:
        rows = {row["Domain"]: row for row in csv.DictReader(file)}
    for domain in "abc":
        saved = np.load(ROOT / f"students/mine/{domain}/seed0/erm/predictions.npz")
        pair = saved["test_label"], saved["test_prediction"]
        expected = [metrics.accuracy_score(*pair), metrics.balanced_accuracy_score(*pair)]
        found = [float(rows[domain][name]) / 100 for name in ("Accuracy", "Balanced accuracy")]
        assert found == pytest.approx(expected, abs=1e-5)

"""Tables and claims, against values worked out by hand or with SciPy."""

import csv
import json
import os
import re
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest
import yaml
from scipy import stats
from synthetic import add_notice, write_results

from readout_kd.analysis import report
from readout_kd.analysis.latex import latex_text, to_latex
from readout_kd.analysis.paper_tables import paper_tables
from readout_kd.analysis.report import write_report
from readout_kd.analysis.results import Results
from readout_kd.analysis.table import Table
from readout_kd.config.experiment import read_experiment
from readout_kd.datasets.builtin import BUILT_IN
from readout_kd.errors import UserError
from readout_kd.spec.records import RunRecord

CHECKOUT = Path(__file__).parent.parent
ROOT = Path("results/x")
DOMAINS = {name: BUILT_IN[name].domains for name in ("pacs", "vlcs")}
LEVELS = {
    "erm": 60,
    "best_dg": 70,
    "kd": 65,
    "kd_f": 64,
    "kd_f_adj": 66,
    "kd_f_adj_no_uncertainty": 66,
    "kd_constant": 66,
    "kd_shuffled": 66,
    "coral": 50,
}
CONFIG = {
    "name": "x",
    "datasets": list(DOMAINS),
    "algorithms": ["erm", "coral"],
    "methods": list(LEVELS)[:-1],
}
FIGURES = report.FIGURES


def scores(spec):
    """Level, plus 0 to 3 by fold, plus 10 on VLCS, plus a seed effect that all methods share."""
    fold = spec.fold
    test = LEVELS[spec.method] + DOMAINS[fold.dataset].index(fold.held_out) + 3 * fold.seed
    test += 10 * (fold.dataset == "vlcs") + [0, 0.3, 0.9][fold.seed] * (spec.method == "kd_f_adj")
    # CORAL is the worse teacher on the held-out domain, and the better by validation.
    return 90.0 + (spec.method == "coral"), float(test)


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(report, "FIGURES", ())


def table(name, key="Method"):
    with (ROOT / f"tables/{name}.csv").open() as file:
        return {row[key]: row for row in csv.DictReader(file)}


def markdown(name):
    return re.sub(" +", " ", (ROOT / f"tables/{name}.md").read_text())


def numbers(row, *columns):
    return [float(row[column]) if row[column] else None for column in columns]


def test_cells():
    write_results(CONFIG, DOMAINS, scores)
    write_report(CONFIG)
    # Seeds add 0, 3 and 6: a mean of 3, and a standard error of √3.
    root3 = pytest.approx(3**0.5, abs=1e-4)
    assert numbers(table("table03")["KD"], "PACS", "VLCS", "Avg.", "Avg. se") == [
        69.5,
        79.5,
        74.5,
        root3,
    ]
    assert numbers(table("table07")["ERM"], "art_painting", "sketch", "Avg.", "sketch se") == [
        63,
        66,
        64.5,
        root3,
    ]
    assert numbers(table("table08")["KD+F+ADJ"], "LabelMe") == [80.4]
    assert list(table("table01"))[:3] == ["KD", "KD+F", "KD+F+ADJ"]
    assert table("table02", "Dataset")["PACS"] == {
        "Dataset": "PACS",
        "Domains": "4",
        "Instances": "8",
        "Labels": "2",
    }
    teachers = table("table04", "Algorithm")
    assert [numbers(row, "PACS") for row in teachers.values()] == [[64.5], [54.5], [54.5]]
    assert "| **74.5 ± 1.7** | **84.5 ± 1.7** |" in markdown("table03")
    with (ROOT / "summary/runs.csv").open() as file:
        header, *rows = csv.reader(file)
    released = "dataset,held_out,seed,role,model,method,teacher,val_acc,test_acc,seconds"
    assert header[:10] == released.split(",")
    assert len(rows) == 2 * 4 * 3 * 10
    expected = (
        "vlcs,SUN09,1,student,resnet18.tv_in1k,kd,resnet152.tv_in1k,90.0,80.0,9.0,,,,,new domain"
    )
    assert f"{expected},resnet18.tv_in1k" in map(",".join, rows)


def test_claims():
    write_results(CONFIG, DOMAINS, scores)
    write_report(CONFIG)
    claims = table("claims", "Claim")
    assert [row["Verdict"] for row in claims.values()] == [
        *("supported", "contradicted", "supported", "supported"),
        *("supported", "supported", "inconclusive", "inconclusive"),
    ]
    low, high = stats.ttest_1samp([1, 1.3, 1.9], 0).confidence_interval()
    main = claims["KD+F+ADJ beats KD"]
    assert (main["Ours"], main["95% interval"]) == ("+1.40", f"[{low:+.2f}, {high:+.2f}]")
    # The paper's Table 3: (82.8 − 82.4 + 74.7 − 73.5) / 2.
    assert "+0.8 (ResNet-152)" in main["Paper"]
    assert claims["Unadjusted weights drift toward 1"]["Ours"] == "+0.400"
    assert claims["Uncertainty features raise AUC"]["Ours"] == "+0.500"


def test_beside_the_published_figures():
    config = CONFIG | {"train": {"steps": 200}, "teachers": ["resnet50.tv_in1k"]}
    write_results(config, DOMAINS, scores)
    write_report(config)
    text = markdown("published_pacs_resnet50.tv_in1k")
    assert "| KD | published | 82.4 | 76.4 | 95.0 | 75.9 | 82.4 |" in text
    assert "| KD | difference | -14.4 | -7.4 | -25.0 | -4.9 | -12.9 |" in text
    assert "| Best DG | published | 77.3 | 73.9 | 94.7 | 74.5 | 80.1 |" in text
    above = text[: text.index("| Method")]
    assert "steps 200 (paper: 5001)" in above
    assert "(paper: ResNet-152)" in above


def test_one_seed_has_no_error_bar_and_no_verdict():
    config = CONFIG | {"seeds": [0]}
    write_results(config, DOMAINS, scores)
    write_report(config)
    assert "±" not in markdown("table03")
    assert {row["Verdict"] for row in table("claims", "Claim").values()} == {"inconclusive"}


def test_the_papers_grid_gives_its_thirteen_tables():
    experiment = read_experiment(yaml.safe_load((CHECKOUT / "config/paper.yaml").read_text()))
    titles = [found.title for found in paper_tables(Results(experiment))]
    assert [title.split(".")[0] for title in titles] == [f"Table {n}" for n in range(1, 14)]
    assert re.search("VLCS.*resnet152", titles[7])
    assert re.search("OfficeHome.*vit_large", titles[9])


def test_a_missing_fold_is_named_and_enters_no_average():
    write_results(CONFIG, DOMAINS, scores)
    for place in ("seed0/erm", "seed1/erm", "seed2/erm", "seed2/kd@resnet152.tv_in1k"):
        shutil.rmtree(ROOT / "students/pacs/sketch" / place)
    write_report(CONFIG)
    assert numbers(table("table03")["ERM"], "PACS", "VLCS", "Avg.") == [None, 74.5, None]
    assert numbers(table("table07")["KD"], "photo", "Avg.", "Avg. seeds") == [70, 68, 2]
    assert "68.0 ± 1.5 (2/3)" in markdown("table07")
    assert table("claims", "Claim")["KD beats ERM"]["95% interval"] == "no complete seed"
    assert "students/pacs/sketch/seed1/erm" in (ROOT / "report.html").read_text()
    with pytest.raises(UserError, match="seed1/erm"):
        Results(read_experiment(CONFIG)).require_complete()


def test_an_average_over_some_domains_says_so():
    config = CONFIG | {"datasets": ["pacs"], "held_out": ["photo"]}
    write_results(config, {"pacs": DOMAINS["pacs"]}, scores)
    write_report(config)
    assert "PACS (1 of 4 domains)" in table("table03")["KD"]
    assert "| KD | published | 95.0 | – |" in markdown("published_pacs_resnet152.tv_in1k")


@pytest.mark.parametrize(
    ("change", "kept"),
    [
        ({"train": {"lr": 1e-3}}, set()),
        ({"methods": ["erm", {"method": "kd", "temperature": 2}]}, {"ERM"}),
        ({"methods": ["erm", "kd"], "algorithms": ["erm"]}, {"ERM"}),
        ({"methods": ["erm", "kd"], "algorithms": ["coral"]}, {"ERM", "KD"}),
    ],
)
def test_runs_from_other_settings_are_left_out(change, kept):
    write_results(CONFIG, DOMAINS, scores)
    write_report(CONFIG | change)
    assert {name for name, row in table("table03").items() if row["Avg."]} == kept


def test_runs_on_other_images_are_left_out():
    write_results(CONFIG, DOMAINS, scores)
    path = ROOT / "data/vlcs.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"content": "new"}))
    write_report(CONFIG)
    assert numbers(table("table03")["KD"], "PACS", "VLCS") == [69.5, None]


@pytest.mark.parametrize("damage", [b"", b"{}", b'{"format": 1}', b"[1]", b"\xff\x00", "half"])
def test_damaged_files_are_named(damage, monkeypatch):
    config = CONFIG | {"datasets": ["pacs"], "seeds": [0]}
    write_results(config, {"pacs": DOMAINS["pacs"]}, scores)
    monkeypatch.setattr(report, "FIGURES", FIGURES if damage == "half" else ())
    folder = ROOT / "students/pacs/photo/seed0"
    paths = [
        folder / "erm/run.json",
        folder / "kd_f@resnet152.tv_in1k/history.csv",
        folder / "kd_f_adj@resnet152.tv_in1k/predictions.npz",
        ROOT / "data/pacs.json",
    ]
    for path in paths:
        path.write_bytes(path.read_bytes()[:40] if damage == "half" else damage)
    write_report(config)
    page = (ROOT / "report.html").read_text()
    assert all(str(path) in page for path in paths)


def test_results_from_a_later_release_are_refused():
    write_results(CONFIG, DOMAINS, scores)
    (ROOT / "students/pacs/photo/seed0/erm/run.json").write_text('{"format": 99}')
    with pytest.raises(UserError, match="format 99"):
        write_report(CONFIG)


def test_a_trial_is_chosen_by_validation_and_may_diverge():
    config = {"name": "x", "datasets": ["pacs"], "methods": ["erm"], "trials": 3, "seeds": [0]}
    write_results(
        config, {"pacs": DOMAINS["pacs"]}, lambda s: [(80, 99), (90, 50), (85, 70)][s.trial]
    )
    path = ROOT / "students/pacs/photo/seed0/erm.trial1/run.json"
    replace(RunRecord.read(path), failure="NaN", val_acc=None, test_acc=None).write(path)
    write_report(config)
    assert numbers(table("table07")["ERM"], "sketch", "photo") == [50, 70]
    assert "12 planned runs" in Results(read_experiment(config)).require_complete()


def test_every_figure_and_sweep_is_drawn(monkeypatch):
    monkeypatch.setattr(report, "FIGURES", FIGURES)
    config = yaml.safe_load((CHECKOUT / "config/ablations.yaml").read_text())
    config |= {
        "name": "x",
        "datasets": ["pacs"],
        "algorithms": ["erm"],
        "seeds": [0, 1],
        "held_out": ["photo"],
    }
    write_results(config, {"pacs": DOMAINS["pacs"]}, scores)
    (ROOT / "figures").mkdir()
    for name in ("sweep_old.png", "mine.png"):
        (ROOT / "figures" / name).touch()
    write_report(config)
    swept = ("mu", "sigma", "student_steps", "forecaster_steps", "temperature", "stages")
    names = [
        *("figure2_forecaster_roc", "figure3_weights", "learning_curves", "readouts_by_depth"),
        *("paired_differences", "ladder", *(f"sweep_kd_f_adj_{setting}" for setting in swept)),
    ]
    expected = {f"{name}.{suffix}" for name in names for suffix in ("pdf", "png")}
    assert {path.name for path in (ROOT / "figures").iterdir()} == {*expected, "mine.png"}
    page = (ROOT / "report.html").read_text()
    assert page.count("data:image/png;base64") == len(names)
    assert not re.search(r'(src|href)="(?!data:|#)', page)


AWKWARD = ["a_b & 50%", "$x^$", "<b>", "=1+1", "[1]", "\\input{x}", "été ß 猫 🙂", "a|b*~#`'\""]


@pytest.fixture
def awkward(monkeypatch):
    monkeypatch.setattr(report, "FIGURES", FIGURES)
    config = {
        "name": "x",
        "datasets": [{"name": "$\\frac{$ <i>", "path": "anywhere"}],
        "seeds": [0],
        "algorithms": ["erm"],
        "teachers": [{"model": "m", "label": "@t_1 <u>"}],
        "methods": ["erm", "kd_f_adj", {"method": "kd", "label": "[$\\bad$]"}],
    }
    write_results(config, {config["datasets"][0]["name"]: AWKWARD}, lambda _: (1, 2), AWKWARD)
    write_report(config)


def test_names_stay_text(awkward):
    page = (ROOT / "report.html").read_text()
    assert "&lt;b&gt;" in page
    assert not re.search("<[biu]>", page)
    assert "not a reproduction" in page
    assert not list(ROOT.glob("tables/published*"))
    assert r"a\_b \& 50% | \$x^\$ | \<b\>" in markdown("table06")
    for path in [*ROOT.glob("tables/*.csv"), ROOT / "summary/runs.csv"]:
        cells = [cell for row in csv.reader(path.open()) for cell in row]
        assert not [cell for cell in cells if cell.startswith(("=", "@"))]
    assert "'=1+1" in table("table06")["ERM"]


@pytest.mark.skipif(not shutil.which("pdflatex") and not os.getenv("CI"), reason="needs pdflatex")
def test_the_latex_compiles(awkward):
    with (ROOT / "tables/table02.tex").open("a", encoding="ascii") as file:
        for point in [*range(0x500), *range(0x2000, 0x2300)]:
            print(rf"{latex_text(chr(point))} \textbf{{{latex_text(chr(point))}}}", file=file)
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "all.tex"]
    done = subprocess.run(command, cwd=ROOT / "tables", capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-2000:]
    assert "Missing character" not in (ROOT / "tables/all.log").read_text()
    assert r"a\_b \& 50\% & \$x{\textasciicircum}\$" in (ROOT / "tables/table06.tex").read_text()


def test_a_long_latex_table_is_continued_and_loses_no_row():
    long = Table("long", "Long", ["Name", "Value"])
    for number in range(90):
        long.add(["" if number % 3 else "name", f"v{number}"], "group")
    floats = to_latex(long).split(r"\begin{table}")[1:]
    assert re.findall(r"v(\d+)", "".join(floats)) == [str(number) for number in range(90)]
    assert [len(re.findall(r"v\d", text)) for text in floats] == [30, 30, 30]


def test_a_labelled_entry_set_beside_the_paper_shows_how_it_differs():
    config = CONFIG | {"methods": [{"method": "kd", "label": "mine", "feature_weight": 10}]}
    write_results(config, DOMAINS, scores)
    write_report(config)
    compared = markdown("published_pacs_resnet152.tv_in1k")
    assert r"student mine: feature\_weight 10.0 (paper: 0.0)" in compared
    assert "| KD | published |" in compared


def test_notices_come_before_any_figure(monkeypatch, caplog):
    write_results(CONFIG, DOMAINS, scores)
    assert not Results(read_experiment(CONFIG)).status.notices
    add_notice(monkeypatch, "Two versions of the code.")
    write_report(CONFIG)
    assert "Two versions" in (ROOT / "report.html").read_text().partition("<h2")[0]
    assert "Two versions" in markdown("claims").partition("| Claim")[0]
    assert "Two versions" in caplog.text

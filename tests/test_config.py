import re
from dataclasses import fields, replace
from pathlib import Path

import pytest
import yaml

from readout_kd.config import experiment as config
from readout_kd.config.experiment import read_experiment
from readout_kd.config.files import read_settings
from readout_kd.config.model_check import check_models
from readout_kd.datasets.builtin import BUILT_IN
from readout_kd.errors import UserError
from readout_kd.networks.check import check_model
from readout_kd.plan.grid import Plan
from readout_kd.spec.catalog import METHODS
from readout_kd.spec.model_sizes import SHIPPED
from readout_kd.spec.settings import Augmentation, Training

CONFIGS = Path(__file__).parent.parent / "config"
DOMAINS = {name: benchmark.domains for name, benchmark in BUILT_IN.items()}


def plan(text, domains=DOMAINS):
    experiment = read_experiment({"datasets": ["pacs"]} | (yaml.safe_load(text) or {}))
    return Plan(experiment, {entry.name: domains[entry.name] for entry in experiment.datasets})


def shipped(name):
    return plan((CONFIGS / f"{name}.yaml").read_text())


def test_the_defaults_are_the_papers_protocol():
    runs = plan("").runs
    assert len(runs) == 4 * 3 * (8 + 5)
    assert {(run.role, run.model) for run in runs} == {
        ("teacher", "resnet152.tv_in1k"),
        ("student", "resnet18.tv_in1k"),
    }
    assert {
        (
            r.image_size,
            r.train.steps,
            r.train.batch_per_domain,
            r.train.lr,
            r.train.eval_every,
            r.train.freeze_bn,
        )
        for r in runs
    } == {(224, 5001, 32, 5e-5, 300, True)}


@pytest.mark.parametrize(("name", "teachers"), [("paper", 768), ("paper-pinned", 96)])
def test_the_papers_grid(name, teachers):
    grid = shipped(name)
    assert sum(run.role == "teacher" for run in grid.runs) == teachers
    assert sum(run.role == "student" for run in grid.runs) == 48 * (1 + 2 * 12)
    assert len({grid.folder(run) for run in grid.runs}) == len(grid.runs)


def test_the_laptops_recipe_is_the_gpus_at_another_scale():
    scale = {"steps": 1, "eval_every": 1, "batch_per_domain": 2}
    large, small = (
        [(run.label, run.options, replace(run.train, **scale)) for run in shipped(name).runs]
        for name in ("best", "best-cpu")
    )
    assert large == small


def test_a_final_model_adds_one_fold_that_holds_nothing_out():
    folds, final = (plan(f"{{final: {on}, seeds: [4, 2]}}") for on in ("false", "true"))
    added = [run for run in final.runs if run not in folds.runs]
    assert {(run.fold.held_out, run.fold.seed) for run in added} == {(None, 4)}
    assert len(added) * 8 == len(folds.runs) == len(final.runs) - len(added)


def test_a_domain_named_like_the_final_fold_keeps_its_own_folder():
    planned = plan("final: true", {"pacs": ["_all", "all", "None"]})
    assert len({planned.folder(run) for run in planned.runs}) == len(planned.runs)


def test_a_bare_path_is_a_dataset():
    for typed in ("./photos", "photos/", "data/photos.tar.gz"):
        (dataset,) = read_experiment({"datasets": typed}).datasets
        assert (dataset.name, dataset.path) == ("photos", Path(typed))


def test_the_pins_are_the_papers_picks():
    picks = {
        (r.model[:3], r.fold.dataset): r.method
        for r in shipped("paper-pinned").runs
        if r.role == "teacher"
    }
    datasets = ["office_home", "pacs", "vlcs", "terra_incognita"]
    assert [picks["res", name] for name in datasets] == ["mixup", "coral", "dann", "mmd"]
    assert [picks["vit", name] for name in datasets] == ["mixup", "coral", "dann", "dann"]


def test_ablations_share_teachers_and_their_outputs():
    grid = shipped("ablations")
    outputs = {grid.teacher_outputs(run) for run in grid.runs if METHODS[run.method].distils}
    assert len(outputs) <= 2 * len(grid.candidates)
    assert len(grid.runs) > 15 * len(grid.candidates)


@pytest.mark.parametrize(
    ("typed", "clean"),
    [
        ("train: {lr: 1e-3}", "train: {lr: 0.001}"),
        (
            "{datasets: [PACS, OfficeHome], algorithms: [CORAL]}",
            "{datasets: [pacs, office_home], algorithms: [coral]}",
        ),
        (
            "{seeds: ['0', '1'], train: {freeze_bn: 'false', steps: '9'}}",
            "{seeds: [0, 1], train: {freeze_bn: false, steps: 9}}",
        ),
        (
            "{seeds: 1, datasets: pacs, held_out: Art Painting}",
            "{seeds: [1], held_out: [art_painting]}",
        ),
        ("{held_out: null, train: null, Image-Size: 224.0}", ""),
        ("methods: [KD+F+ADJ]", "methods: [kd_f_adj]"),
        ("student: timm/ResNet18.tv_in1k", ""),
        ("train: {steps: 1e3}", "train: {steps: 1000}"),
        ("teachers: [{model: a, lr: 1e-5}]", "teachers: [{model: a, train: {lr: 0.00001}}]"),
        (
            "methods: [{name: kd, label: t, temperature: '2'}]",
            "methods: [{method: kd, label: t, temperature: 2.0}]",
        ),
    ],
)
def test_configs_as_people_type_them(typed, clean):
    assert plan(typed).runs == plan(clean).runs


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seed: [0]", "unknown key 'seed'. Did you mean 'seeds'?"),
        ("train: {step: 3}", "train: unknown key 'step'. Did you mean 'steps'?"),
        ("train: {augment: {flips: no}}", "unknown key 'flips'. Did you mean 'flip'?"),
        ("train: {lr: -1}", "train.lr: should be greater than 0"),
        ("train: {lr: .nan}", "train.lr"),
        ("train: {steps: yes}", "steps"),
        ("train: {precision: fp23}", "train.precision: 'fp23' isn't valid. Did you mean 'fp32'?"),
        (
            "datasets: [pac]",
            "datasets[0]: there is no built-in dataset 'pac'. Did you mean 'pacs'?",
        ),
        ("datasets: []", "datasets: it lists nothing"),
        ("datasets: null", "datasets: this key is required"),
        (
            "algorithms: [erm, corral]",
            "algorithms[1]: there is no method 'corral'. Did you mean 'coral'?",
        ),
        ("methods: [kd_fadj2]", "Did you mean 'kd_f_adj'?"),
        (
            "methods: [{method: kd, temprature: 2}]",
            "methods[0]: unknown key 'temprature'. Did you mean 'temperature'?",
        ),
        ("methods: [{method: kd_f, stages: [0]}]", "`stages` must list"),
        ("methods: [kd, {method: kd, temperature: 2}]", "'kd' is listed twice"),
        ("held_out: [skech]", "held_out: there is no domain 'skech'. Did you mean 'sketch'?"),
        ("{datasets: [pacs, vlcs], held_out: sketch}", "no domain of 'vlcs'"),
        ("held_out: [no]", "Put the name in quotes"),
        ("seeds: [0, 0]", "seeds: '0' is listed twice"),
        ("teachers: []", "one is needed by best_dg, kd, kd_f, kd_f_adj"),
        ("algorithms: []", "teachers need at least one"),
        (
            "teachers: [{model: a, pin: {pacs: corl}}]",
            "teachers[0].pin: there is no algorithm 'corl'. Did you mean 'coral'?",
        ),
        ("teachers: [{model: a, pin: {pac: coral}}]", "Did you mean 'pacs'?"),
        ("student: {weights: model.pth}", "student.weights"),
        ("student: {lr: 1, train: {lr: 2}}", "student: 'lr' is given twice"),
        (f"seeds: {list(range(101))}", "seeds: it lists 101, and the limit is 100."),
        ("train: {steps: 1e12}", "train.steps: should be less than or equal to 1000000"),
        ("student: {batch_per_domain: 1e6}", "batch_per_domain: should be less than or equal to"),
        ("trials: 1000", "make 39,000 runs for each held-out domain, and the limit is 10,000"),
        (
            "{train: {steps: 1e6}, methods: [{method: kd, batch_per_domain: 101}]}",
            "is 101,000,000 for kd, and the limit is 100,000,000",
        ),
    ],
)
def test_a_mistake_names_its_key_and_the_nearest_valid_value(text, message):
    with pytest.raises(UserError, match=re.escape(message)):
        plan(text)


@pytest.mark.parametrize(
    ("name", "size", "message"),
    [
        (
            "resnet18.tv_in1",
            224,
            "student.model: timm has no model 'resnet18.tv_in1'. Did you mean 'resnet18.tv_in1k'?",
        ),
        (
            "vit_tiny_patch16_224",
            100,
            "image_size: vit_tiny_patch16_224 can't take 100. Did you mean 96?",
        ),
        ("vit_small_patch14_dinov2.lvd142m", 96, "Did you mean 98?"),
        ("inception_v3", 32, "can't take 32"),
    ],
)
def test_models_that_timm_cannot_build(name, size, message):
    with pytest.raises(UserError, match=re.escape(message)):
        check_model("student", name, "random", size, stages=False)


def test_a_teachers_max_size_is_what_its_model_must_take(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    teacher = "{model: vit_small_patch14_dinov2.lvd142m, max_size: %d}"
    check_models(plan(f"{{image_size: 160, teachers: [{teacher % 112}]}}").experiment)
    with pytest.raises(UserError, match=re.escape("teachers[0].max_size: vit_small")):
        check_models(plan(f"teachers: [{teacher % 100}]").experiment)


def test_a_model_is_checked_before_any_job(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UserError, match=r"teachers\[0\].model.*Did you mean 'resnet50'"):
        check_models(plan("teachers: [resnet5O]").experiment)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("{methods: [kd_f], algorithms: [erm]}", [False, True]),
        ("{methods: [kd], algorithms: [erm, miro]}", [True, False]),
        ("{methods: [best_dg], teachers: [{model: a, pin: miro}]}", [True, True]),
    ],
)
def test_stages_are_checked_where_a_method_reads_them(monkeypatch, text, expected):
    def answer(requests):
        raise UserError([request["stages"] for request in requests.values()])

    monkeypatch.setattr("readout_kd.config.model_check._ask_timm", answer)
    with pytest.raises(UserError, match=re.escape(str(expected))):
        check_models(plan(f"{{image_size: 40, {text[1:]}").experiment)


def test_a_models_size_is_measured_once_and_kept(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    experiment = plan("{methods: [erm], student: resnet18.a1_in1k}").experiment
    sizes = check_models(experiment)
    assert sizes == {("resnet18.a1_in1k", 224): SHIPPED["resnet18.tv_in1k", 224]}
    monkeypatch.delattr("subprocess.run")
    assert check_models(experiment) == sizes


def test_the_models_that_skip_that_check_would_pass_it():
    for name, size in dict(SHIPPED.keys()).items():
        check_model("student", name, "pretrained", size, stages=True)
    listed = {
        (run.model, run.input_size)
        for path in CONFIGS.glob("*.yaml")
        for run in shipped(path.stem).runs
    }
    assert listed <= SHIPPED.keys()


def stacked(folder, *texts, overrides=None):
    paths = [folder / f"file{number}.yaml" for number in range(len(texts))]
    for path, text in zip(paths, texts, strict=True):
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_experiment({"datasets": "pacs"} | read_settings(paths, overrides))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("train: {lr: 1}\nseeds: [0]\ntrain: {steps: 2}\n", ", line 3: this key is given twice"),
        ("methods:\n- method: kd\n  lr: 1\n  lr: 2\n", ", line 4: this key is given twice"),
        ('{"seeds": 1,\n\t"seeds": 2}', ", line 2: this key is given twice"),
        ("seeds: 0\r\ntrain:\r\n\tsteps: 10\r\n", ", line 3: YAML allows no tab here"),
        ("seeds: [0, 1\nname: x\n", ", line 2: while parsing a flow sequence from line 1"),
        ("name: 'x\n", ", line 2: while scanning a quoted scalar from line 1"),
        ("seeds: 0\nname: a: b\n", ", line 2: mapping values are not allowed"),
        ("name: x\nseeds:\xa00\nfinal: true\n", ", line 2: it has a no-break space"),
        ("name: é".encode("utf-16"), " isn't UTF-8"),
        ("name: é".encode("cp1252"), " isn't UTF-8"),
        ("name: \0", " isn't valid YAML"),
        ("# nothing", " must hold keys and values"),
    ],
)
def test_a_file_that_cannot_be_read_is_named_with_its_line(tmp_path, text, message):
    with pytest.raises(UserError, match=re.escape(f"file1.yaml{message}")):
        stacked(tmp_path, "seeds: 0", text)


@pytest.mark.parametrize(
    ("layers", "clean"),
    [
        (["image_size: 32", "image-size: 64"], "image_size: 64"),
        (["image_size: 32", "Image-Size: 64", "image_size: 96"], "image_size: 96"),
        (
            ["train: {eval_every: 3, lr: 1}", "Train: {eval-every: 4}"],
            "train: {eval_every: 4, lr: 1}",
        ),
        (["seeds: [1, 2]", "SEEDS: [3]"], "seeds: [3]"),
        (["student: resnet50", "student: {lr: 1}"], "student: {model: resnet50, lr: 1}"),
        (["student: {model: a, weights: random}", "student: b"], "student: b"),
        (["held_out: photo", "held-out:"], "{}"),
        (["\ufeffseeds: 010\r\n"], "seeds: 10"),
        (['{\n\t"seeds": [\n\t\t4\n\t]\n}'], "seeds: 4"),
        (
            ["train: {steps: 1.0e+3, eval_every: 1_000, lr: 0.10, freeze_bn: no}"],
            "train: {steps: 1000, eval_every: 1000, lr: 0.1, freeze_bn: false}",
        ),
        (
            ["train: &t {lr: 1, steps: 2}\nstudent: {<<: *t, lr: 3}"],
            "{train: {lr: 1, steps: 2}, student: {lr: 3, steps: 2}}",
        ),
    ],
)
def test_stacked_files_as_people_type_them(tmp_path, layers, clean):
    expected = read_experiment({"datasets": "pacs", "name": "x"} | yaml.safe_load(clean))
    assert stacked(tmp_path, *layers, overrides={"name": "x"}) == expected


def test_overrides_win_and_two_spellings_in_one_file_do_not(tmp_path):
    assert stacked(tmp_path, "image_size: 32", overrides={"image-size": 64}).image_size == 64
    with pytest.raises(UserError, match="'image_size' is given twice"):
        stacked(tmp_path, "image_size: 8", "{image-size: 16, image_size: 32}")


def test_names_that_look_like_numbers_are_kept_as_typed(tmp_path):
    names = ["007", "010", "1.10", "1e-3", "2024_01", "2024-13-01", "12:30", "no", "y", "7"]
    assert stacked(tmp_path, f"held_out: [{', '.join(names)}]").held_out == names


@pytest.mark.parametrize(("text", "name"), [("{}", "file1"), ("name:", "file1"), ("Name: x", "x")])
def test_an_unnamed_config_takes_its_files_name(tmp_path, text, name):
    assert stacked(tmp_path, "seeds: 0", text).name == name


@pytest.mark.parametrize("path", sorted(CONFIGS.glob("*.yaml")), ids=lambda path: path.stem)
def test_the_shipped_configs_mean_the_same_to_snakemakes_parser(path):
    base = {"datasets": "pacs", "name": path.stem}
    ours, theirs = read_settings([path]), yaml.safe_load(path.read_text())
    assert read_experiment(base | ours) == read_experiment(base | theirs)


@pytest.mark.parametrize(
    ("name", "folder"),
    [("my run", "my run"), ("e\u0301te\u0301", "été"), ("../{x}", "x-"), ("_runs", "runs-")],
)
def test_the_results_folder(name, folder):
    root = plan(yaml.safe_dump({"name": name})).root
    assert (root.parent, root.name[: len(folder)]) == (Path("results"), folder)


def test_one_source_domain():
    two = {"pacs": ["a", "b"]}
    assert len(plan("{algorithms: [erm, groupdro], seeds: 0}", two).runs) == 2 * 7
    with pytest.raises(UserError, match=r"need two source domains: mixup.*cdann"):
        plan("", two)


def test_no_teacher_trains_unless_it_is_asked_for_or_needed():
    assert {run.role for run in plan("methods: [erm, coral]").runs} == {"student"}
    assert {run.role for run in plan("{methods: [], teachers: [a]}").runs} == {"teacher"}


def test_digits_are_not_mirrored():
    assert {
        run.fold.dataset: run.train.augment.flip for run in plan("datasets: [pacs, digits]").runs
    } == {"pacs": True, "digits": False}


def test_random_search_uses_domainbeds_ranges():
    runs = plan(
        "{trials: 200, seeds: 0, held_out: photo, methods: [kd],"
        " algorithms: [dann, {method: coral, gamma: 2, lr: 1e-4}]}"
    ).runs
    by_method = {
        name: [run for run in runs if run.method == name] for name in ("dann", "coral", "kd")
    }
    assert by_method["dann"][0].train == Training()
    rates = [run.train.lr for run in by_method["dann"][1:]]
    assert 1e-5 <= min(rates) < 1.2e-5
    assert 2.7e-4 < max(rates) <= 10**-3.5
    assert {run.train.batch_per_domain for run in runs} <= set(range(8, 46))
    assert {run.options.discriminator_steps for run in by_method["dann"]} == set(range(1, 8))
    assert {(run.options.gamma, run.train.lr) for run in by_method["coral"]} == {(2, 1e-4)}
    assert [run.train for run in by_method["kd"]] == [run.train for run in by_method["dann"]]


def test_every_key_is_documented():
    sections = [config.Experiment, config.Dataset, config.Teacher, config.Resources]
    keys = {key for section in sections for key in section.model_fields}
    for kind in [Training, Augmentation, *(entry.options for entry in METHODS.values())]:
        keys |= {field.name for field in fields(kind)}
    text = (CONFIGS / "README.md").read_text()
    assert not {key for key in keys if not re.search(rf"[`.]{key}`", text)}

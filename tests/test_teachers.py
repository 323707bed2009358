"""Teachers that aren't fine-tuned, against plain timm, open_clip and scikit-learn."""

import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import open_clip
import pytest
import timm
import torch
import torch.nn.functional as F
from project import CONFIG, HELD_OUT, MODEL, Project
from safetensors.torch import load_file, save_file
from sklearn.linear_model import LogisticRegression
from support import CLASSES, DOMAINS, FOLD, make_spec, make_store, randomise_norms, write_dataset
from timm.models._hub import save_for_hf

from readout_kd.config.experiment import read_experiment
from readout_kd.config.model_check import check_models
from readout_kd.doctor.estimate import Estimate
from readout_kd.errors import UserError
from readout_kd.networks import clip
from readout_kd.networks.weights import save_trained
from readout_kd.plan import costs
from readout_kd.plan.jobs import Jobs
from readout_kd.runs import code
from readout_kd.runs.identity import known, run_inputs, weights_digest
from readout_kd.runs.lock import shipped_digests
from readout_kd.runtime import Runtime
from readout_kd.spec.classifiers import matching_outputs
from readout_kd.spec.clip_models import CLIP_CONFIG, CLIP_WEIGHTS, clip_folder
from readout_kd.spec.frozen import FROZEN_RUN
from readout_kd.spec.records import MODEL as MODEL_FILE
from readout_kd.spec.records import PREDICTIONS, RunRecord
from readout_kd.spec.settings import Fold
from readout_kd.train.frozen.encoder import Encoder
from readout_kd.train.frozen.heads import Examples, logistic_regression
from readout_kd.train.frozen.run import frozen_run
from readout_kd.train.run import train_run
from readout_kd.train.teacher_check import require_useful_teacher
from readout_kd.train.teacher_outputs import open_teacher
from readout_kd.util.names import slug

CLIP = "local-dir:clip"
# In another order and spelling than the dataset's, with one that it lacks.
OWN_CLASSES, OWN_ORDER = ["Rows", "waves", "bars", "DOTS"], [2, 3, 0]


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def classifier(classes=4, seed=0):
    torch.manual_seed(seed)
    return randomise_norms(timm.create_model("test_resnet", num_classes=classes)).eval()


def write_backbone(path="backbone.safetensors", seed=0):
    torch.manual_seed(seed)
    save_file(timm.create_model("test_resnet").state_dict(), path)
    return str(path)


def write_clip(folder=Path("clip")):
    config = {
        "model_cfg": {
            "embed_dim": 8,
            "vision_cfg": {"image_size": 16, "patch_size": 4, "width": 64, "layers": 4},
            "text_cfg": {"width": 8, "heads": 1, "layers": 1, "context_length": 12},
        },
        "preprocess_cfg": {"mean": [0.2, 0.4, 0.6], "std": [0.5, 0.3, 0.1]},
    }
    folder.mkdir()
    (folder / CLIP_CONFIG).write_text(json.dumps(config))
    torch.manual_seed(0)
    model = open_clip.CLIP(**config["model_cfg"]).eval()
    save_file(model.state_dict(), folder / CLIP_WEIGHTS)
    return model


def frozen_spec(method, weights="pretrained", model="test_resnet", fold=FOLD, **options):
    spec = make_spec(method, options, model, role="teacher")
    return replace(spec, weights=str(weights), fold=fold, teacher="mine")


def run(spec, store, folder="run"):
    inputs = known(run_inputs(spec, store.content, "", None))
    record = frozen_run(spec, store, Path(folder), inputs)
    return record, np.load(Path(folder, PREDICTIONS))


def pixels(store, rows):
    return torch.from_numpy(store.images[rows]).permute(0, 3, 1, 2) / 255


def normalised(images, mean, std):
    return (images - torch.tensor(mean).view(3, 1, 1)) / torch.tensor(std).view(3, 1, 1)


def assert_teaches(record, saved, store, expected):
    """Its scores, and what its students are given, both come from these logits."""
    rows, teacher = (
        saved["test_row"],
        open_teacher(record, Path("run", MODEL_FILE), Runtime.plain()),
    )
    torch.testing.assert_close(teacher(pixels(store, rows)).logits, expected, atol=1e-3, rtol=1e-3)
    np.testing.assert_allclose(saved["test_logits"], expected, atol=5e-3, rtol=5e-3)
    right = expected.argmax(1).numpy() == store.labels[rows]
    assert record.test_acc == pytest.approx(100 * right.mean())
    return teacher


@pytest.mark.parametrize(("c", "seed"), [(1, 0), (30, 1), (1000, 2)])
def test_the_head_is_scikit_learns_logistic_regression(c, seed):
    rng = np.random.default_rng(seed)
    labels = rng.integers(0, 4, 200)
    vectors = F.normalize(torch.tensor(rng.normal(size=(200, 12)) + np.eye(12)[labels] + 3))
    shares = rng.dirichlet(np.ones(200))
    head = logistic_regression(Examples(vectors, *map(torch.tensor, (labels, shares))), 4, c)
    theirs = LogisticRegression(alpha=1 / c, tol=1e-10, max_iter=5000).fit(
        vectors, labels, 200 * shares
    )
    np.testing.assert_allclose(head(vectors).softmax(1), theirs.predict_proba(vectors), atol=2e-3)


@torch.no_grad()
def test_a_probe_is_a_head_on_timms_features(store):
    with torch.enable_grad():
        record, saved = run(frozen_spec("linear_probe", write_backbone()), store)
    assert record.val_acc > 80
    model = timm.create_model("test_resnet", checkpoint_path="backbone.safetensors").eval()
    images = pixels(store, saved["test_row"])
    body = model.forward_features(
        normalised(images, *map(model.pretrained_cfg.get, ("mean", "std")))
    )
    features, head = model.forward_head(body, pre_logits=True), load_file(f"run/{MODEL_FILE}")
    teacher = assert_teaches(record, saved, store, F.linear(F.normalize(features), **head))
    torch.testing.assert_close(teacher(images).features, features, atol=1e-4, rtol=1e-4)

    write_backbone(seed=1)
    with pytest.raises(UserError, match="have changed"):
        open_teacher(record, Path("run", MODEL_FILE), Runtime.plain())


def test_the_held_out_domain_has_no_part_in_a_probe(tmp_path):
    spec, records = frozen_spec("linear_probe", write_backbone()), []
    images = write_dataset(tmp_path / "images")
    for name in ("before", "after"):
        records.append(run(spec, make_store(images, tmp_path / name / "store"), name)[0])
        shutil.rmtree(images / FOLD.held_out)
        write_dataset(images, [FOLD.held_out], CLASSES[::-1], per_class=11, seed=5)
    before, after = records
    assert (before.files[MODEL_FILE], before.val_acc) == (after.files[MODEL_FILE], after.val_acc)
    assert before.test_acc != after.test_acc


def test_each_image_is_embedded_once(store, monkeypatch, tmp_path):
    seen, forward = [], Encoder.forward
    monkeypatch.setattr(Encoder, "forward", lambda s, x: seen.append(len(x)) or forward(s, x))

    def embedded(spec, images=store):
        seen.clear()
        run(spec, images)
        return sum(seen)

    spec, total = frozen_spec("linear_probe", write_backbone(), c=(10.0,)), len(store.labels)
    folds = [Fold("shapes", domain, seed) for domain in (*DOMAINS, None) for seed in (0, 1)]
    assert sum(embedded(replace(spec, fold=fold)) for fold in folds) == total
    assert embedded(frozen_spec("linear_probe", "backbone.safetensors", c=(1.0,))) == 0

    damaged = next(Path("resources/features").glob("*/images-0.*"))
    damaged.write_bytes(damaged.read_bytes()[:-9])
    # Its head is kept too, so only the validation images of that file are needed again.
    assert embedded(spec) == int(0.2 * total / len(DOMAINS))
    assert embedded(replace(spec, max_size=12)) == total
    larger = make_store(store.folder.parent / "images", tmp_path / "larger", size=24)
    assert embedded(replace(spec, image_size=24, max_size=16), larger) == total
    write_backbone(seed=1)
    assert embedded(spec) == total


@pytest.mark.parametrize("kind", ["ours", "timm", "bare"])
@torch.no_grad()
def test_a_classifier_keeps_its_head_size_and_normalisation(kind, store):
    model, file, size, options = classifier(), Path("mine", MODEL_FILE), 16, {}
    file.parent.mkdir()
    if kind == "bare":
        save_file(model.state_dict(), file)
        options = {"classes": tuple(OWN_CLASSES)}
    else:
        size = 32
        model.pretrained_cfg |= {"mean": (0.1, 0.5, 0.9), "input_size": (3, size, size)}
        if kind == "ours":
            save_trained(model, make_spec(size=size), OWN_CLASSES, file)
        else:
            save_for_hf(model, file.parent, {"label_names": OWN_CLASSES}, safe_serialization=True)
    with torch.enable_grad():
        record, saved = run(frozen_spec("as_is", file, **options), store)
    images = F.interpolate(pixels(store, saved["test_row"]), size, mode="bilinear")
    logits = model(normalised(images, *map(model.pretrained_cfg.get, ("mean", "std"))))
    assert_teaches(record, saved, store, logits[:, OWN_ORDER])


def test_a_timm_folders_label_names_are_part_of_its_digest():
    spec, digests = frozen_spec("as_is", f"mine/{MODEL_FILE}"), set()
    for names in (OWN_CLASSES, OWN_CLASSES[::-1]):
        save_for_hf(classifier(), "mine", {"label_names": names}, safe_serialization=True)
        digests.add(weights_digest(spec))
    assert len(digests) == 2


def test_classes_are_matched_one_to_one():
    file = Path(write_backbone())
    assert matching_outputs(file, ["a", "x y", "A"], ["A", "a", "X_Y"]) == [2, 0, 1]
    for given, classes in [(["a", "b"], ["A", "a"]), (["a", "a"], ["a"]), (["a b", "a_b"], ["ab"])]:
        with pytest.raises(UserError, match="don't pair off"):
            matching_outputs(file, given, classes)


@torch.no_grad()
def test_zero_shot_gives_open_clips_logits(store):
    model, tokenize = write_clip(), open_clip.SimpleTokenizer(context_length=12)
    options = {"prompts": ("a {}", "the {} {}"), "names": (("Dots", "spots"),)}
    record, saved = run(frozen_spec("zero_shot", model=CLIP, **options), store)
    templates = [lambda name: f"a {name}", lambda name: f"the {name} {name}"]
    texts = open_clip.build_zero_shot_classifier(
        model, tokenize, ["bars", "spots", "rows"], templates, device="cpu"
    )
    images = pixels(store, saved["test_row"])
    embedded = model.encode_image(normalised(images, (0.2, 0.4, 0.6), (0.5, 0.3, 0.1)), True)
    expected = model.logit_scale.exp() * embedded @ texts
    teacher = assert_teaches(record, saved, store, expected)

    assert (teacher.feature_size, teacher.tap_maps((2,))) == (8, [64])
    tapped = teacher(images)
    assert tapped.maps[0].shape == (len(images), 64, 4, 4)
    torch.testing.assert_close(tapped.logits, expected, atol=1e-3, rtol=1e-3)


def test_a_fetched_model_needs_no_network_and_its_digest_covers_its_config(store, monkeypatch):
    write_clip(Path("hub"))
    name = "hf-hub:someone/Tiny-CLIP"
    spec = frozen_spec("zero_shot", model=name)
    assert weights_digest(spec) is None
    monkeypatch.setattr("huggingface_hub.snapshot_download", lambda *_, **__: "absent")
    with pytest.raises(UserError, match=r"(?s)couldn't be fetched.*local-dir:"):
        clip.fetch_clip(name)
    assert not clip_folder(name).exists()
    monkeypatch.setattr("huggingface_hub.snapshot_download", lambda *_, **__: "hub")
    clip.fetch_clip(name)
    shutil.rmtree("hub")
    record, _ = run(spec, store)
    config = clip_folder(name) / CLIP_CONFIG
    config.write_text(config.read_text().replace("0.2", "0.3"))
    assert weights_digest(spec) not in (None, record.inputs["weights"])


def test_a_teacher_must_beat_the_commonest_class(tmp_path):
    images = write_dataset(tmp_path / "images", per_class=5)
    write_dataset(images, ["a"], ["dots"], per_class=60, seed=1)
    store = make_store(images, tmp_path / "store")
    by_domain = [store.labels[rows] for rows in store.source_rows(FOLD, "validation")]
    constant = max(100 * np.mean([np.mean(own == n) for own in by_domain]) for n in range(3))
    assert constant > 40
    labels = np.concatenate(by_domain)
    dots = store.classes.index("dots")

    def check(accuracy, answers, **train):
        spec = make_spec(role="teacher", **train)
        RunRecord(spec, {}, {}, 0, {}, val_acc=accuracy, test_acc=50).write(tmp_path / "run.json")
        np.savez(tmp_path / "predictions.npz", val_label=labels, val_prediction=answers)
        require_useful_teacher(tmp_path, store)

    finds_the_rare_ones = np.where(labels == dots, (dots + 1) % 3, labels)
    check(constant + 0.01, labels)
    check(constant, finds_the_rare_ones, balance_classes=True)
    for answers, balanced in ((finds_the_rare_ones, False), (labels * 0 + dots, True)):
        with pytest.raises(UserError, match=f"always answering 'dots' scores {constant:.1f}%"):
            check(constant, answers, balance_classes=balanced)


def test_best_dg_trains_with_erm_if_no_candidate_was_fine_tuned(store):
    teacher, _ = run(frozen_spec("linear_probe", write_backbone()), store)
    best = train_run(make_spec("best_dg"), store, Path("best"), teacher=teacher)
    erm = train_run(make_spec("erm"), store, Path("erm"))
    assert best.files[MODEL_FILE] == erm.files[MODEL_FILE]


def test_its_code_is_part_of_only_the_runs_that_use_it(monkeypatch):
    own = {name for name in code.module_digests([FROZEN_RUN]) if ".frozen." in name}
    own -= set(code.module_digests([code.TRAINING, code.TEACHER_OUTPUTS]))
    assert "readout_kd.train.frozen.heads" in own and own <= shipped_digests().keys()

    def codes():
        probe = frozen_spec("linear_probe", "random")
        taught_by = [RunRecord(s, {}, {MODEL_FILE: "x"}, 0, {}) for s in (probe, make_spec())]
        runs = [(probe, None), *((make_spec("kd"), teacher) for teacher in taught_by)]
        return [run_inputs(spec, "", "", teacher)["code"] for spec, teacher in runs]

    before, edits = codes(), code.edits
    monkeypatch.setattr(
        code, "edits", lambda *r, **k: edits(*r, **k) | ({"x": "y"} if FROZEN_RUN in r else {})
    )
    assert [a != b for a, b in zip(before, codes(), strict=True)] == [True, True, False]


def planned(teachers, **changes):
    write_dataset(Path("images"), per_class=3)
    config = {"datasets": ["./images"], "image_size": 16, "seeds": [0, 1], "methods": []}
    return Jobs(read_experiment(config | {"teachers": teachers} | changes))


def test_frozen_runs_have_no_trials_and_share_their_cost():
    write_clip()
    jobs = planned([CLIP], trials=3, train={"steps": 7})
    assert {(s.teacher, s.name) for s in jobs.plan.runs} == {
        ("clip", "zero_shot"),
        ("clip", "linear_probe"),
    }
    assert jobs.plan.runs == planned([CLIP]).plan.runs
    runs = [work for work in jobs.remaining_work() if work.spec]
    pace = costs.Pace(*[0.0] * len(costs.Pace._fields))._replace(evaluate=1)
    assert sum(costs.seconds(work, pace) for work in runs) == pytest.approx(36)
    disk = Estimate(jobs.experiment, runs, check_models(jobs.experiment), 1, 1).disk()
    assert disk.resources == pytest.approx(36 * 1024 * 4)
    assert disk.results < 1e5 and not disk.temporary


@pytest.mark.parametrize(
    ("teacher", "message"),
    [
        (MODEL | {"algorithms": "linear_probe"}, "random weights"),
        ({"model": "resnet18", "algorithms": "zero_shot"}, "needs an open_clip model"),
        ({"model": "resnet18", "algorithms": "as_is"}, "needs `weights`"),
        ({"model": CLIP, "algorithms": "erm"}, "only be used with `zero_shot` or"),
        ({"model": CLIP, "algorithms": "zero_shot", "max_size": 8}, "size of its own"),
        ({"model": CLIP, "algorithms": {"method": "zero_shot", "lr": 1}}, "has no `lr`"),
        ({"model": CLIP, "algorithms": {"method": "zero_shot", "prompts": "a"}}, "needs {}"),
        ({"model": CLIP, "algorithms": {"method": "linear_probe", "c": 0}}, "above 0"),
        ({"model": CLIP, "algorithms": {"method": "zero_shot", "names": {1: "x"}}}, "no class '1'"),
        ("local-dir:absent", "there is no file"),
        ({"weights": "absent/folder", "algorithms": "as_is"}, "there is no file"),
    ],
)
def test_a_mistake_in_the_config_stops_the_plan(teacher, message):
    write_clip()
    with pytest.raises(UserError, match=re.escape(message)):
        _ = planned([teacher]).plan


def test_a_classifier_that_does_not_fit_stops_the_plan():
    spec, seen = make_spec(), [{"dataset": "images", "domains": ["a", "b", "c"]}]
    save_trained(classifier(), spec, OWN_CLASSES, Path("leaky", MODEL_FILE), seen)
    with pytest.raises(UserError, match="'a' of 'images' can't be held out"):
        _ = planned([{"weights": "leaky", "algorithms": "as_is"}]).plan
    assert planned([{"weights": "leaky", "algorithms": "as_is"}], held_out=["d"]).plan.runs

    renamed = {"method": "as_is", "classes": ["rows", "waves", "bars", 7]}
    with pytest.raises(UserError, match=r"no output for 'dots'\. .* for 'waves', '7'"):
        _ = planned([{"weights": "leaky", "algorithms": renamed}], held_out=["d"]).plan
    with pytest.raises(UserError, match="doesn't name all of its classes"):
        matching_outputs(Path(write_backbone()), (), CLASSES)


def test_candidates_of_different_models_compete_in_the_workflow(tmp_path):
    project = Project(tmp_path / "project")
    write_clip(project.folder / "clip")
    write_backbone(project.folder / "backbone.safetensors")
    zero_shot = {"method": "zero_shot", "model": CLIP}
    probe = {"method": "linear_probe", "weights": "backbone.safetensors"}
    untrained = {"method": "coral", "steps": 1, "lr": 1e-9}
    config = {"methods": ["best_dg", {"method": "kd", "feature_weight": 1}]}

    output = project.run("-k", fails=True, algorithms=[untrained], **config)
    assert "has nothing to teach" in output
    assert set(project.records()) == {"teacher coral", "student best_dg"}

    config["algorithms"] = [untrained, zero_shot, probe]
    fold = f"{slug(CONFIG['datasets'][0]['name'])}/{slug(HELD_OUT)}/seed0"
    card = project.results / f"export/{fold}/kd@test_resnet/README.md"
    project.run("all", str(card.relative_to(project.folder)), **config)
    records = project.records()
    assert records["student kd"]["selected"] == "linear_probe"
    assert records["student best_dg"]["selected"] == "coral"
    rows = {row["method"]: row for row in project.runs()}
    assert (rows["zero_shot"]["network"], rows["zero_shot"]["held_out"]) == (CLIP, HELD_OUT)
    assert float(rows["linear_probe"]["val_acc"]) > float(rows["coral"]["val_acc"])
    assert "backbone.safetensors" in card.read_text() and "Linear probe" in card.read_text()
    assert "Zero-shot (clip)" in (project.results / "tables/table04.csv").read_text()
    assert project.would_train(**config) == (0, 0, 0)

    # Where students compete to be shipped, a poor teacher mustn't cost the user every model.
    student = project.results.relative_to(project.folder) / f"students/{fold}/kd@test_resnet"
    competing = {"final": "best", "algorithms": [untrained], "methods": ["erm", "kd"]}
    assert "teach." not in project.run(str(student / "run.json"), **competing)
    assert project.records()["student kd"]["selected"] == "coral"

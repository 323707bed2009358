"""Nothing that is scored may have been seen: not a test split, a near-copy or a group's member."""

import shutil
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from listings import picture, prepared, save
from PIL import Image, ImageEnhance, ImageOps
from safetensors.numpy import load_file
from support import make_spec

from readout_kd.batches.splits import split_domain
from readout_kd.config.experiment import read_experiment
from readout_kd.datasets.findings import data_findings, data_summary
from readout_kd.datasets.groups import find_groups
from readout_kd.datasets.likeness import look_of
from readout_kd.errors import UserError
from readout_kd.plan.grid import Plan
from readout_kd.spec.settings import Fold
from readout_kd.train.run import train_run

EDITS = {
    "small.png": lambda image: image.resize((60, 50)),
    "again.jpg": lambda image: image,
    "bright.png": lambda image: ImageEnhance.Brightness(image).enhance(1.25),
    "mirror.png": ImageOps.mirror,
}


def write_pictures(root, folders, count=6, start=0):
    for seed, (folder, label, n) in enumerate(product(folders, "xy", range(count)), start):
        save(picture(seed), root / folder / label / f"{n}.png")
    return root


def paths(store, rows):
    return {store.paths[row] for row in np.concatenate([np.ravel(own) for own in rows])}


@pytest.mark.parametrize(
    ("domains", "held_out"), [([""], None), (["a/", "b/"], None), (["a/", "b/"], "a")]
)
def test_the_test_split_changes_no_weight(tmp_path, domains, held_out):
    root = write_pictures(tmp_path / "images", [d + s for d in domains for s in ("train", "test")])
    spec = replace(make_spec(), fold=Fold("mine", held_out, 0))

    def weights(name):
        store, _ = prepared(root, tmp_path / name / "store")
        record = train_run(spec, store, tmp_path / name)
        assert record.test_acc is not None
        assert all("test/" in path for path in paths(store, store.test_rows(spec.fold)))
        return load_file(tmp_path / name / "model.safetensors")

    before = weights("before")
    for test in (root / domain / "test" for domain in domains):
        shutil.rmtree(test)
        # Other pictures and labels, another spelling, a new class and a copy of a training image.
        for seed, label in enumerate(["y", "y", "X", "X", "a new class"], 1000):
            save(picture(seed), test / label / f"{seed}.png")
        shutil.copy(test.parent / "train/x/0.png", test / "y/copy.png")
    after = weights("after")
    assert all(np.array_equal(before[name], after[name]) for name in before)


def test_a_given_validation_split_holds_for_every_seed(tmp_path):
    root = write_pictures(tmp_path / "images", ["train", "val", "test"])
    shutil.copy(root / "train/x/0.png", root / "val/x/copy.png")
    shutil.copy(root / "val/x/1.png", root / "test/x/copy.png")
    store, found = prepared(root, tmp_path / "store")
    for fold in (Fold("mine", None, seed) for seed in range(3)):
        parts = [store.source_rows(fold, "train"), store.source_rows(fold, "validation")]
        for split, rows in zip(
            ("train", "val", "test"), [*parts, store.test_rows(fold)], strict=True
        ):
            assert paths(store, rows) == {f"{split}/{c}/{n}.png" for c in "xy" for n in range(6)}
    assert found["groups"]["across_splits"] == {"all": 2}


@pytest.mark.parametrize("size", [16, 64])
def test_copies_stay_on_one_side_of_every_split(tmp_path, size):
    for seed, (name, edit) in product(range(12), EDITS.items()):
        save(edit(picture(seed)), tmp_path / f"images/{'xy'[seed % 2]}/{seed}-{name}")
    store, found = prepared(tmp_path / "images", tmp_path / "store", size)
    assert found["content"] != found["files"]
    for seed in range(5):
        fold = Fold("mine", None, seed)
        parts = [store.source_rows(fold, p) for p in ("validation", "student", "forecaster")]
        originals = [{path.split("-")[0] for path in paths(store, rows)} for rows in parts]
        assert [len(own) for own in originals] == [2, 9, 1]
        assert [len(rows[0]) for rows in parts] == [8, 36, 4]


def test_groups_from_a_column_and_from_roboflows_names(tmp_path):
    files = [f"{'xy'[n // 12]}/{n // 3}_jpg.rf.{n:032x}.jpg" for n in range(24)]
    for n, name in enumerate(files):
        save(picture(n), tmp_path / "named" / name)
        save(picture(n), tmp_path / f"listed/{n:02}.jpg")
    rows = [f"{n:02}.jpg,{'xy'[n // 12]},g{n // 3}" for n in range(24)]
    (tmp_path / "listed/t.csv").write_text("\n".join(["path,label,group", *rows]))
    for source in ("named", "listed/t.csv"):
        store, _ = prepared(tmp_path / source, tmp_path / "store")
        assert store.groups.tolist() == [n // 3 * 3 for n in range(24)]


def test_copies_across_domains_are_left_out_of_scores(tmp_path):
    root = write_pictures(tmp_path / "images", "abc")
    for number, (name, edit) in enumerate(EDITS.items()):
        save(edit(Image.open(root / f"b/x/{number}.png")), root / "a/x" / name)
    copies = {f"a/x/{name}" for name in EDITS}
    store, found = prepared(root, tmp_path / "store")
    assert found["groups"]["across_domains"] == {"a": 4, "b": 4}
    for seed in range(5):
        fold = Fold("mine", "a", seed)
        scored = paths(store, store.test_rows(fold))
        assert (
            scored | paths(store, store.oracle_rows(fold))
            == {p for p in store.paths if p[0] == "a"} - copies
        )
        # A model that never saw `b` may be scored on them.
        assert paths(store, store.test_rows(replace(fold, sources=("c",)))) & copies
        both = Fold("mine", "c", seed)
        trained, validated = (
            paths(store, store.source_rows(both, p)) for p in ("train", "validation")
        )
        for number, name in enumerate(EDITS):
            pair = {f"b/x/{number}.png", f"a/x/{name}"}
            assert not (pair & trained and pair & validated)


def test_a_domain_of_nothing_but_copies_gets_no_score(tmp_path):
    root = write_pictures(tmp_path / "images", "a")
    shutil.copytree(root / "a", root / "b")
    store, _ = prepared(root, tmp_path / "store")
    with pytest.raises(UserError, match="Every test image of 'b'"):
        store.test_rows(Fold("mine", "b", 0))


def test_without_the_search_for_copies_the_split_is_domainbeds(tmp_path):
    root = write_pictures(tmp_path / "images", "ab")
    shutil.copy(root / "a/x/0.png", root / "b/x/copy.png")
    store, found = prepared(root, tmp_path / "store", find_copies=False)
    assert np.array_equal(store.test_rows(Fold("mine", "a", 3)), split_domain(12, 3, 0)["train"])
    assert next(data_findings(found)).summary.startswith("Leak")


def test_look_alikes_are_not_merged_but_their_copies_are():
    """One part on a production line, with a faint texture of its own each time."""
    part = np.asarray(picture(0, 32), float)
    images = [
        (0.8 * part + 0.2 * np.asarray(picture(n, 32))).astype(np.uint8) for n in range(1, 201)
    ]
    images += [(0.9 * image).astype(np.uint8) for image in images[:20]]
    looks = np.stack([look_of(Image.fromarray(image)) for image in images])
    groups = find_groups(np.zeros(220, int), [None] * 220, looks)
    assert groups.of_row.tolist() == [*range(200), *range(20)]


def test_other_subsets_change_no_group_and_no_link():
    rng = np.random.default_rng(0)
    # Blends of a few pictures form chains, in which a third image could join two others.
    ends = [np.asarray(picture(n, 32), float) for n in range(2)]
    blends = [share * ends[0] + (1 - share) * ends[1] for share in rng.random(150)]
    looks = np.stack([look_of(Image.fromarray(blend.astype(np.uint8))) for blend in blends])
    subsets = np.repeat([0, 1, 2], [25, 25, 100])
    whole, part = (find_groups(subsets[:n], [None] * n, looks[:n]) for n in (150, 50))
    assert 2 < len(set(part.of_row)) < 50
    assert np.array_equal(whole.of_row[:50], part.of_row)
    assert np.array_equal(whole.links[whole.links.max(1) < 50], part.links)


def test_the_lines_before_training_name_what_will_mislead(tmp_path):
    for n in range(60):
        save(picture(n, 20), tmp_path / f"images/{'defect' if n < 2 else 'good'}/{n}.png")
    for n in range(2):
        save(Image.new("L", (9, 9)), tmp_path / f"images/good/black{n}.png")
    save(picture(99), tmp_path / "images/preview.png")
    store, found = prepared(tmp_path / "images", tmp_path / "store")
    text = "\n".join(data_summary(found))
    for expected in (
        *(
            "same-domain",
            "defect (2), good (60)",
            "defect: 2 of 62",
            "'good', the majority, scores 96.8%",
        ),
        *("all: 62 distinct", "good/black0.png", "without a label (1): preview.png"),
    ):
        assert expected in text
    assert not found["duplicated"]
    store.write_rows(tmp_path / "rows.csv")
    assert (tmp_path / "rows.csv").read_text().splitlines()[2] == "1,defect/1.png,defect,all,,1"


def plan_of(domains, splits=None, entry=None, **config):
    config = {
        "datasets": [{"name": "mine", "path": "x", **(entry or {})}],
        "methods": ["erm"],
    } | config
    return Plan(
        read_experiment(config | {"seeds": [0, 1], "final": True}),
        {"mine": domains},
        {"mine": splits or {}},
    )


@pytest.mark.parametrize(("tested", "kind"), [(0, "validation"), (5, "test_split")])
def test_one_domain_has_a_fold_for_each_seed(tested, kind):
    plan = plan_of(["all"], {"all": {"train": 9, "validation": 3, "test": tested}})
    assert [run.fold for run in plan.runs] == [Fold("mine", None, 0), Fold("mine", None, 1)]
    assert {plan.score_kind(run.fold) for run in plan.runs} == {kind}
    assert list(plan.exports.values()) == [plan.runs[:1]]


def test_chosen_sources_are_the_only_domains_trained_on(tmp_path):
    store, _ = prepared(write_pictures(tmp_path / "images", "abc"), tmp_path / "store")
    folds = [run.fold for run in plan_of(store.domains, entry={"sources": "B"}).runs]
    assert [fold.held_out for fold in folds] == ["a", "a", "c", "c", None]
    for fold, part in product(folds, ("train", "validation")):
        assert {path[0] for path in paths(store, store.source_rows(fold, part))} == {"b"}
    with pytest.raises(UserError, match="trains on 'b'"):
        plan_of(store.domains, entry={"sources": "b"}, held_out="b")


def test_a_domain_with_only_test_images_is_never_a_source():
    splits = {"a": {"train": 9}, "b": {"train": 9}, "c": {"test": 9}}
    folds = {run.fold for run in plan_of(list(splits), splits).runs}
    found = {fold.held_out: fold.source_domains("abc") for fold in folds}
    assert found == {"a": ["b"], "b": ["a"], "c": ["a", "b"], None: ["a", "b"]}

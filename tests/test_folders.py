"""What each arrangement of folders is taken to mean, and where the reader asks instead."""

import re
import unicodedata
from itertools import permutations, product

import pytest
import yaml
from listings import arrange, names

from readout_kd.datasets.listing import (
    COMPANIONS,
    EXCLUDED,
    HIDDEN,
    REPEATED_SPLITS,
    UNLABELLED,
    UNSEEN_CLASS,
)
from readout_kd.errors import UserError

PETS = {"cat": 3, "dog": 3}
CLEAN = names("a/cat", "a/dog", "b/cat", "b/dog")
SPLIT_NAMES = [
    ("train", "val", "test"),
    ("Training", "Validation", "Testing"),
    ("seg_train", "seg_val", "seg_test"),
    ("train2017", "val2017", "test2017"),
    ("train_images", "valid_images", "test_images"),
    ("TrainSet", "dev", "eval"),
    ("cars-train", "cars-eval", "cars-test"),
    ("Train Data", "val_small", "Test Data (new)"),
]


@pytest.mark.parametrize("form", ["{}", "pets/{}", "v2/pets/{}/images"])
def test_a_folder_of_classes_is_one_domain(form):
    listing = arrange(names(form.format("cat"), form.format("dog")))
    assert (listing.counts, listing.splits) == ({"all": PETS}, {})


@pytest.mark.parametrize("spelled", SPLIT_NAMES)
@pytest.mark.parametrize(
    ("form", "domains"),
    [
        ("{split}/{label}", ["all"]),
        ("{label}/{split}", ["all"]),
        ("root/{split}/{split}/{label}", ["all"]),
        ("{split}/{domain}/{label}", "ab"),
        ("{domain}/{split}/{label}", "ab"),
        ("{domain}/{label}/{split}", "ab"),
        ("root/{domain}/images/{split}/{label}", "ab"),
    ],
)
def test_splits_hold_at_any_level(form, domains, spelled):
    expected = {
        name: (domain, label, split)
        for domain, label in product(domains, ("cat", "train"))
        for split, typed in zip(("train", "validation", "test"), spelled, strict=True)
        for name in names(form.format(domain=domain, label=label, split=typed))
    }
    assert {
        s.name: (s.domain, s.label, s.split) for s in arrange(list(expected)).samples
    } == expected


def test_a_name_may_give_both_domain_and_split():
    folders = [f"{d}_{s}/{c}" for d in ("north", "south") for s in ("train", "test") for c in PETS]
    each = {"train": 6, "validation": 0, "test": 6}
    assert arrange(names(*folders)).splits == {"north": each, "south": each}


@pytest.mark.parametrize(
    "classes",
    [
        *[("train", "car"), ("valid", "invalid"), ("full", "empty"), ("mask", "no_mask")],
        *[("test_tube", "bullet_train", "cup"), (".22 LR", "9mm"), ("0", "1"), ("A", "a", "B")],
        ("co-op", "Coop"),
    ],
)
@pytest.mark.parametrize("above", [[""], ["a/", "b/"], ["train/", "test/"]])
def test_classes_with_awkward_names(classes, above):
    listing = arrange(names(*(top + label for top in above for label in classes)))
    assert listing.classes == sorted(classes)
    assert len(listing.samples) == 3 * len(classes) * len(above)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("dog", "Dog"),
        ("alarm_clock", "Alarm Clock"),
        ("alarm-clock", "AlarmClock"),
        ("été", unicodedata.normalize("NFD", "été")),
        ("dog", "dog "),
    ],
)
def test_spellings_merge_across_domains(one, other):
    listing = arrange(names(f"a/{one}", "a/cat", f"b/{other}", "b/cat", f"c/{one}"))
    assert listing.classes == sorted(["cat", one])
    assert listing.counts["b"][one] == 3
    assert listing.merged == {one: sorted([one, other])}


def test_folders_inside_a_class_belong_to_it():
    assert arrange([*names("cat", "dog"), "cat/more/9.jpg"]).counts["all"] == {"cat": 4, "dog": 3}
    assert arrange([*CLEAN, *names("a/cat/more")]).counts["a"] == {"cat": 6, "dog": 3}


@pytest.mark.parametrize(
    ("kept", "extra", "why"),
    [
        (CLEAN, ["logo.png", "a/preview.png"], UNLABELLED),
        (CLEAN, names("unlabelled", "a/Unlabeled"), UNLABELLED),
        (CLEAN, names("figures"), UNLABELLED),
        (names("cat", "dog"), names("unlabelled"), UNLABELLED),
        (names("train/cat", "train/dog"), names("test", count=50), UNLABELLED),
        (names("train/cat", "train/dog"), names("test1/test1"), UNLABELLED),
        (names("train/cat", "train/dog", "test/cat"), names("seg_pred/seg_pred"), UNLABELLED),
        (names("a/train/cat", "a/train/dog", "b/train/cat"), names("a/test", count=50), UNLABELLED),
        (names("train/cat", "train/dog"), names("test/unknown"), UNSEEN_CLASS),
        (CLEAN, names("a/.NET"), HIDDEN),
        (
            names("train/cat", "train/dog", "val/cat"),
            names("full/cat", "full/dog"),
            REPEATED_SPLITS,
        ),
        (CLEAN, ["a/cat/0_mask.png", "a/cat/1.thumb.jpg", "b/dog/thumb_2.jpg"], COMPANIONS),
        (CLEAN, names("a/cat/thumbnails"), COMPANIONS),
        (names("cat/images", "dog/images"), names("cat/masks", "dog/masks"), COMPANIONS),
        (names("a/images/cat", "a/images/dog", "b/images/cat"), names("a/masks/cat"), COMPANIONS),
    ],
)
def test_images_that_are_no_examples_are_set_aside(kept, extra, why):
    listing = arrange(kept + extra)
    assert listing.samples == arrange(kept).samples
    assert {reason: sorted(own) for reason, own in listing.left_out.items()} == {why: sorted(extra)}


@pytest.mark.parametrize(
    "pattern", ["old", "old/", "a/cat/old/*", "**/OLD/**", "x[1].jpg", "x*.jpg"]
)
def test_exclude(pattern):
    listing = arrange([*CLEAN, "a/cat/old/x[1].jpg"], exclude=[pattern])
    assert listing.left_out == {EXCLUDED: ["a/cat/old/x[1].jpg"]}


@pytest.mark.parametrize(
    ("paths", "cause"),
    [
        (["1.jpg", "2.jpg"], "no class folders"),
        (names("train", "test"), "no class folders"),
        (["a/dog/notes.txt"], "no images"),
        (names("dog"), "one class"),
        (names("test/cat", "test/dog"), "none can be trained on"),
        (names("a/dog", "a/cat", "b/car", "b/bus"), "no class in common"),
        (names("a/train/dog", "a/cat", "b/dog", "b/cat"), "these are splits: train"),
        (names("cat", "dog", "test"), "these are splits: test"),
        ([*CLEAN, *names("test/cat", "test/dog")], "these are splits: test"),
        (names("cars_train/a", "cars_test/a", "extra/a", "extra/b"), "these are splits: cars_test"),
        (names("images_001", "images_002"), "don't look like classes"),
        ([*CLEAN, *names("masks/cat", "masks/dog")], r"exclude: \[masks\]"),
        ([*CLEAN, *(name.replace("jpg", "png") for name in CLEAN)], "may be its mask"),
    ],
)
def test_an_unclear_layout_names_its_cause(paths, cause):
    with pytest.raises(UserError, match=cause):
        arrange(paths)


@pytest.mark.parametrize("inner", [("2024-01", "2024-02"), ("clip1", "clip2"), ("photo", "sketch")])
@pytest.mark.parametrize("above", [[""], ["export/train/", "export/val/"]])
def test_swapped_levels_get_a_question_whose_answers_work(inner, above):
    paths = names(*(f"{top}{label}/{own}" for top in above for label in PETS for own in inner))
    with pytest.raises(UserError, match="don't look like classes") as question:
        arrange(paths)
    answers = [yaml.safe_load(line) for line in re.findall("levels: .*", str(question.value))]
    as_found, swapped, grouped = (arrange(paths, **answer) for answer in answers)
    assert (list(as_found.counts), as_found.classes) == (list(PETS), list(inner))
    assert (list(swapped.counts), swapped.classes) == (list(inner), list(PETS))
    assert (list(grouped.counts), grouped.classes) == (["all"], list(PETS))
    assert len({sample.group for sample in grouped.samples}) == 4 * len(above)
    assert bool(grouped.splits) == (len(above) > 1)


@pytest.mark.parametrize("levels", list(permutations(["domain", "class", "split"])))
def test_levels_are_read_in_any_order(levels):
    expected = {}
    for row in product("ab", PETS, ("train", "test")):
        named = dict(zip(("domain", "class", "split"), row, strict=True))
        expected |= dict.fromkeys(names("/".join(["wrapper", *map(named.get, levels)])), row)
    listing = arrange(list(expected), levels=levels)
    assert {s.name: (s.domain, s.label, s.split) for s in listing.samples} == expected


def test_levels_that_miss_the_splits_are_refused():
    with pytest.raises(UserError, match="add `split`"):
        arrange(names("train/cat/x", "test/cat/y"), levels=["class", "domain"])

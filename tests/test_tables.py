"""Label tables as spreadsheets and people save them."""

import json
import shutil

import pytest

from readout_kd.config.experiment import read_experiment
from readout_kd.datasets.listing import UNLABELLED, Sample
from readout_kd.datasets.source import Source
from readout_kd.errors import UserError

ROWS = [
    (f"img/{site}{n}.jpg", label, site)
    for site in ("north", "south")
    for n, label in enumerate(["007", "NA", "7", "café, au lait"])
]
EXPECTED = sorted(Sample(site, label, path) for path, label, site in ROWS)


def text(delimiter=",", header=("path", "label", "domain"), rows=ROWS):
    def cell(value):
        return f'"{value}"' if delimiter[0] in value else value

    return "".join(delimiter.join(map(cell, row)) + "\n" for row in [header, *rows] if row)


@pytest.fixture
def read(tmp_path):
    (tmp_path / "img").mkdir()
    for path, *_ in ROWS:
        (tmp_path / path).write_text(path)

    def read(content, name="labels.csv", given=None, **settings):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        entry = {"name": "mine", "path": str(given or tmp_path / name), **settings}
        (dataset,) = read_experiment({"datasets": [entry]}).datasets
        return Source(dataset.name, dataset.path, dataset.reading).listing

    return read


@pytest.mark.parametrize(
    "content",
    [
        *(text(delimiter) for delimiter in (",", ";", "\t", "|", ", ", "   ")),
        "\ufeff" + text(),
        text().replace("\n", "\r\n"),
        text().replace("\n", "\r"),
        text().replace("\n", ",,\n,,,,\n\n"),
        "Image label list, March\n\n" + text(";"),
        "sep=;\n" + text(";"),
        text().replace("img/", ".\\img\\"),
        text(header=("File Name", "Class", "Site")),
        text(header=(" PATH ", "Label ", "domain")),
        text() + text(),
        text().replace("007,north", "007,North.").replace("NA,south", "NA,ｓｏｕｔｈ"),
        text(rows=ROWS[::-1]),
    ],
)
def test_a_table_as_saved_reads_as_a_clean_one(read, content):
    assert read(content).samples == EXPECTED


def test_labels_that_differ_by_a_kind_of_space_are_one_and_by_case_two(read):
    labels = ["a b", "a b", "a\xa0b", "a  b", "C", "C", "c", "Ｃ"]
    rows = [(path, label) for (path, *_), label in zip(ROWS, labels, strict=True)]
    counts = read(text(header=("path", "label"), rows=rows)).counts
    assert counts == {"all": {"C": 3, "a b": 4, "c": 1}}


def test_columns_by_name_number_and_pattern(read):
    rows = [(path[4:-4], *rest) for path, *rest in ROWS]
    columns = {"path": "img/{id}.jpg", "label": "dx", "domain": "farm"}
    assert read(text(header=("id", "dx", "farm"), rows=rows), columns=columns).samples == EXPECTED
    by_number = {"path": 1, "label": 2, "domain": 3}
    assert read(text(" ", header=()), columns=by_number).samples == EXPECTED
    assert read(text(), columns=by_number).samples == EXPECTED
    assert list(read(text(), columns={"domain": False}).counts) == ["all"]


def test_hugging_face_metadata_in_a_folder_and_an_archive(read, tmp_path, tmp_path_factory):
    lines = [json.dumps({"file_name": p, "label": c, "site": d, "boxes": [1]}) for p, c, d in ROWS]
    (tmp_path / "img/extra.jpg").write_text("")
    listing = read("\n".join(lines).replace('"7"', "7"), "metadata.jsonl", given=tmp_path)
    assert (listing.samples, listing.left_out[UNLABELLED]) == (EXPECTED, ["img/extra.jpg"])
    archive = shutil.make_archive(tmp_path_factory.mktemp("packed") / "a", "zip", tmp_path)
    assert Source("mine", tmp_path / archive).listing.samples == EXPECTED


@pytest.mark.parametrize("table", ["{}/metadata.csv", "{}.csv"])
def test_a_table_for_each_split(tmp_path, table):
    for split in ("train", "test"):
        (tmp_path / split).mkdir()
        folder = "" if "/" in table else f"{split}/"
        rows = [(f"{folder}{n}.jpg", "xy"[n % 2]) for n in range(4)]
        for n in range(4):
            (tmp_path / split / f"{n}.jpg").touch()
        (tmp_path / table.format(split)).write_text(text(header=("file_name", "label"), rows=rows))
    assert Source("mine", tmp_path).listing.splits == {
        "all": {"train": 4, "validation": 0, "test": 4}
    }


def test_splits_groups_and_empty_labels(read):
    splits = ["train", "Train", "training", "train", "val", "Valid", "TEST", "test"]
    rows = [
        (path, "xy"[n % 2] * (n < 7), splits[n], f"p{n // 2}") for n, (path, *_) in enumerate(ROWS)
    ]
    listing = read(text(header=("path", "label", "split", "patient_id"), rows=rows))
    assert listing.splits == {"all": {"train": 4, "validation": 2, "test": 1}}
    assert sorted(s.group for s in listing.samples) == ["p0", "p0", "p1", "p1", "p2", "p2", "p3"]
    assert listing.left_out[UNLABELLED] == ["img/south3.jpg"]


def test_a_table_that_contradicts_its_folders_gets_a_question(tmp_path):
    for name in ("cat/0.jpg", "cat/1.jpg", "dog/0.jpg"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "labels.csv").write_text("path,label\ncat/0.jpg,cat\n")
    assert len(Source("mine", tmp_path).listing.samples) == 3
    (tmp_path / "labels.csv").write_text("path,label\ncat/0.jpg,tabby\n")
    with pytest.raises(UserError, match="describe the images differently"):
        _ = Source("mine", tmp_path).listing


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (text() + "img/gone.jpg,7,north\n", r"missing \(1\): 'img/gone.jpg' \(line 10\)"),
        (
            text() + "img/north0.jpg,7,north\n",
            "north0.jpg' has the label '007' on line 2, and '7' on line 10",
        ),
        (text().replace('"', ""), "Line 5 has more cells"),
        (text().replace("NA", '"NA'), "Line 3 can't be read"),
        (text().replace("7,north", "7,"), "Line 2 has no domain"),
        (text() + ",7,north\n", "Line 10 has no path"),
        (text().encode("cp1252"), "Line 5 isn't UTF-8"),
        (text("\t").encode("utf-16"), "isn't UTF-8"),
        (text(header=()), "no column of paths"),
        (text(header=("path", "dx", "domain")), "no column of labels: its columns are path, dx"),
        (
            text(header=("path", "class", "category")),
            "'class' and 'category' could each be the label",
        ),
        (text(header=("path", "label", "split")), "Line 2 has the split 'north'"),
        ("path,label\n", "no images"),
        ("", "empty"),
        (",,\n", "empty|no column"),
    ],
)
def test_an_unclear_table_names_its_cause(read, content, cause):
    with pytest.raises(UserError, match=cause):
        read(content)

"""Datasets as people keep them: each must read as the clean one does, or be refused by name."""

import hashlib
import io
import json
import logging
import os
import shutil
import stat
import tarfile
import warnings
import zipfile
from pathlib import Path

import matplotlib
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml
from listings import arrange
from matplotlib import font_manager
from support import CLASSES, make_store, write_dataset, write_parquet

from readout_kd.batches.contact_sheet import draw_contact_sheet
from readout_kd.config.experiment import read_experiment
from readout_kd.datasets.builtin import BUILT_IN
from readout_kd.datasets.source import Source
from readout_kd.errors import UserError
from readout_kd.spec.settings import Augmentation
from readout_kd.util.names import name_key, slug


@pytest.fixture
def clean(tmp_path):
    return write_dataset(tmp_path / "clean", ["café", "b c"], per_class=3)


def read(path, tmp_path, name="mine"):
    folder = tmp_path / f"store{len(list(tmp_path.glob('store*')))}"
    store = make_store(path, folder, name=name)
    return store, json.loads((folder / "dataset.json").read_text())


def assert_same(path, clean, tmp_path):
    (ours, found), (expected, reference) = read(path, tmp_path), read(clean, tmp_path)
    assert (found["counts"], found["content"]) == (reference["counts"], reference["content"])
    assert np.array_equal(ours.images, expected.images)
    assert np.array_equal(ours.labels, expected.labels)
    assert Source("mine", path).read_content() == found["content"]
    return found


def test_rows_are_in_imagefolders_order(tmp_path):
    from torchvision.datasets import ImageFolder

    root = write_dataset(tmp_path / "images", ["b", "A"], ["TV", "Table", "ant"], per_class=12)
    expected = [
        (domain, label, os.path.relpath(path, root))
        for domain in ("A", "b")
        for path, label in ImageFolder(root / domain).samples
    ]
    listing = Source("mine", root).listing
    assert [(d, listing.classes.index(c), name) for d, c, name, *_ in listing.samples] == expected


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar", "xztar"])
@pytest.mark.parametrize("wrapper", [".", "my data é/v2"])
def test_an_archive_reads_as_its_folder(clean, tmp_path, kind, wrapper):
    shutil.copytree(clean, tmp_path / "packed" / wrapper)
    (tmp_path / "packed/README.md").write_text("hello")
    archive = shutil.make_archive(tmp_path / "Données (1)", kind, tmp_path / "packed")
    assert_same(tmp_path / archive, clean, tmp_path)


def test_zips_from_macos_and_windows(clean, tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        for path in clean.glob("*/*/*"):
            name = str(path.relative_to(clean.parent)).replace("é", "XXX")
            archive.writestr(name.replace("/", "\\"), path.read_bytes())
            archive.writestr(f"__MACOSX/{name}", b"junk")
    # Decomposed UTF-8 in a name that isn't flagged as UTF-8.
    content = (tmp_path / "a.zip").read_bytes().replace(b"cafXXX", "cafe\u0301".encode())
    (tmp_path / "a.zip").write_bytes(content)
    assert assert_same(tmp_path / "a.zip", clean, tmp_path)["ignored_count"] == 18


def test_parquet_reads_as_its_folder(clean, tmp_path):
    write_parquet(clean, [tmp_path / f"hub/data/train-{part}.parquet" for part in range(3)])
    assert_same(tmp_path / "hub", clean, tmp_path)


def test_symlinked_folders_are_followed(clean, tmp_path):
    (linked := tmp_path / "linked/b c").mkdir(parents=True)
    (tmp_path / "linked/café").symlink_to(clean / "café")
    for name in CLASSES:
        (linked / name).symlink_to(clean / "b c" / name)
    assert_same(tmp_path / "linked", clean, tmp_path)


def test_links_inside_a_tar_are_followed(clean, tmp_path):
    root = shutil.copytree(clean, tmp_path / "linked")
    (root / "café").rename(root / ".real")
    (root / "café").symlink_to(".real")
    os.link(root / "b c/bars/0.png", root / ".hard")
    assert_same(tmp_path / shutil.make_archive(tmp_path / "a", "tar", root), clean, tmp_path)


@pytest.mark.parametrize("target", [".", "..", "../..", "loop", "gone"])
def test_a_looping_or_broken_link_is_refused_by_name(clean, tmp_path, target):
    (clean / "b c/loop").symlink_to(target)
    for path in (clean, tmp_path / shutil.make_archive(tmp_path / "a", "tar", clean)):
        with pytest.raises(UserError, match="b c/loop"):
            read(path, tmp_path)


@pytest.mark.parametrize(
    "member", ["../evil.png", "a/../../evil.png", "/evil.png", "..\\evil.png", "link"]
)
@pytest.mark.parametrize("kind", ["zip", "tar"])
def test_a_member_that_escapes_is_refused_by_name(clean, tmp_path, kind, member):
    path = tmp_path / shutil.make_archive(tmp_path / "inner/a", kind, clean)
    if kind == "zip":
        info = zipfile.ZipInfo(member)
        info.external_attr = (stat.S_IFLNK if member == "link" else stat.S_IFREG) << 16
        with zipfile.ZipFile(path, "a") as archive:
            archive.writestr(info, "../evil.png")
    else:
        info = tarfile.TarInfo(member)
        if member == "link":
            info.type, info.linkname = tarfile.SYMTYPE, "../evil.png"
        with tarfile.open(path, "a") as archive:
            archive.addfile(info, io.BytesIO())
    with pytest.raises(UserError, match=r"(evil.png|link)' points outside"):
        read(path, tmp_path)
    assert not list(tmp_path.rglob("evil.png"))


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar"])
def test_an_archive_cut_short_anywhere_is_refused(clean, tmp_path, kind):
    path = tmp_path / shutil.make_archive(tmp_path / "a", kind, clean)
    content = path.read_bytes()
    for length in range(512, len(content.rstrip(b"\0")) - 512, 512):
        path.write_bytes(content[:length])
        with pytest.raises(UserError, match="cut short"):
            _ = Source("mine", path).listing


def test_a_missing_class_shifts_no_label(clean, tmp_path):
    shutil.rmtree(clean / "café/bars")
    for path in clean.glob("b c/dots/*"):
        path.unlink()
    (clean / "b c/unused").mkdir()
    store, found = read(clean, tmp_path)
    assert found["classes"] == list(CLASSES)
    assert store.labels.tolist() == [0] * 3 + [2] * 3 + [1] * 3 + [2] * 3
    assert found["missing_classes"] == {"b c": ["dots"], "café": ["bars"]}
    assert found["empty_folders"] == ["b c/dots", "b c/unused"]
    draw_contact_sheet(store, Augmentation(), tmp_path / "sheet.png")
    assert (tmp_path / "sheet.png").stat().st_size > 10_000


@pytest.mark.parametrize(
    ("one", "other"), [("1_10", "11_0"), ("-1", "1"), ("c", "c++"), ("1.5", "15"), ("A-", "A")]
)
def test_different_names_stay_apart(one, other):
    assert name_key(one) != name_key(other)


def test_path_parts_are_safe_and_distinct():
    awkward = ["a b", "a_b", "a/b", "..", "$x$", "{y}", "50%", "猫", "犬", "-rf", "x" * 300]
    slugs = [slug(name) for name in awkward]
    assert len(set(slugs)) == len(awkward)
    assert all(
        s.isascii() and s[0].isalnum() and len(s) < 99 and not set(s) & set(" /${%") for s in slugs
    )


def test_clutter_is_ignored_and_counted(clean, tmp_path):
    root = shutil.copytree(clean, tmp_path / "cluttered")
    clutter = [
        *("README", ".DS_Store", "__MACOSX/b c/bars/0.png", "b c/labels.csv"),
        *("b c/.ipynb_checkpoints/a.png", "b c/bars/._0.png", "b c/bars/Thumbs.db"),
        *("b c/bars/.ipynb_checkpoints/0-checkpoint.png", "café/dots/desktop.ini", "docs/a.pdf"),
    ]
    for name in clutter:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(b"not an image")
    found = assert_same(root, clean, tmp_path)
    assert (found["ignored"], found["ignored_count"]) == (sorted(clutter), len(clutter))


def test_every_unreadable_file_is_named_in_one_error(clean, tmp_path):
    bad = {
        "b c/bars/empty.jpg": b"",
        "café/dots/page.png": b"<html>",
        "café/rows/IMG.HEIC": b"\0\0\0\x18ftypheic",
    }
    for name, content in bad.items():
        (clean / name).write_bytes(content)
    with pytest.raises(UserError, match=r"unreadable files .* \(3\)") as refusal:
        read(clean, tmp_path)
    assert all(name in str(refusal.value) for name in bad)
    assert {path.name for path in (tmp_path / "store0").iterdir()} <= {".lock"}
    advice = yaml.safe_load(str(refusal.value).splitlines()[-1])
    assert len(Source("mine", clean, advice).listing.samples) == 18


def test_the_working_folders_own_folders_are_passed_over(clean, tmp_path, monkeypatch):
    root = shutil.copytree(clean, tmp_path / "working")
    for name in ("results/e/data/mine.png", "resources/datasets/mine/16px/a.png"):
        (root / name).parent.mkdir(parents=True)
        shutil.copy(root / "b c/bars/0.png", root / name)
    monkeypatch.chdir(root)
    assert_same(Path(), clean, tmp_path)
    monkeypatch.chdir(tmp_path)
    (root / ".snakemake").mkdir()
    assert_same(root, clean, tmp_path)


@pytest.mark.parametrize("encoding", ["gbk", "shift_jis", "cp866"])
def test_a_zip_with_legacy_names_is_refused_only_if_they_name_classes(clean, tmp_path, encoding):
    class Legacy(zipfile.ZipInfo):
        def _encodeFilenameFlags(self):
            return self.filename.encode(encoding), 0

    def packed(form):
        with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
            for path in clean.glob("b c/*/*"):
                archive.writestr(Legacy(form.format(*path.parts[-2:])), path.read_bytes())
        return Source("mine", tmp_path / "a.zip")

    assert packed("фото/{}/кот{}").listing.classes == list(CLASSES)
    with pytest.raises(UserError, match="legacy encoding"):
        _ = packed("кот{}/{}").listing


@pytest.mark.parametrize("typed", ["photos", "photos/", "./photos", {"name": "photos"}])
def test_a_bare_name_of_a_folder_is_its_path(tmp_path, monkeypatch, typed):
    monkeypatch.chdir(tmp_path)
    for name in ("photos", "pacs"):
        Path(name).mkdir()
    own, built_in = read_experiment({"datasets": [typed, "pacs"]}).datasets
    assert (own.name, own.path, built_in.path) == ("photos", Path("photos"), None)


def test_parquet_without_domains_keeps_the_hubs_splits(tmp_path):
    for split, labels in {"train": [0, 1, 0, 1], "validation": [1], "test": [0, -1]}.items():
        images = [{"bytes": b"", "path": None}] * len(labels)
        pq.write_table(
            pa.table({"img": images, "labels": labels}),
            tmp_path / f"{split}-00000-of-00001.parquet",
        )
    listing = Source("mine", tmp_path).listing
    assert listing.splits == {"all": {"train": 4, "validation": 1, "test": 1}}
    assert (listing.classes, len(listing.left_out["without a label"])) == (["0", "1"], 1)


def test_the_digest_of_a_clean_dataset_is_the_one_that_earlier_runs_recorded(clean, tmp_path):
    files = b"".join(
        hashlib.sha256(p.read_bytes()).digest()[:12] for p in sorted(clean.glob("*/*/*"))
    )
    counts = {domain: dict.fromkeys(CLASSES, 3) for domain in ("b c", "café")}
    text = json.dumps([counts, hashlib.sha256(files).hexdigest()], sort_keys=True)
    assert read(clean, tmp_path)[1]["content"] == hashlib.sha256(text.encode()).hexdigest()[:16]


def test_names_that_no_font_has_give_one_message(tmp_path, caplog, monkeypatch):
    installed = font_manager.fontManager.ttflist
    shipped = [font for font in installed if font.fname.startswith(matplotlib.get_data_path())]
    monkeypatch.setattr(font_manager.fontManager, "ttflist", shipped)
    # Of matplotlib's own fonts, none has the first name and only a fallback has the second.
    store, _ = read(write_dataset(tmp_path / "images", "a", ["猫", "ℊ"], per_class=2), tmp_path)
    monkeypatch.setattr("readout_kd.util.fonts.log", logging.getLogger("fonts"))
    with warnings.catch_warnings(action="error"):
        draw_contact_sheet(store, Augmentation(), tmp_path / "sheet.png")
    (message,) = [record.getMessage() for record in caplog.records if record.name == "fonts"]
    assert "猫" in message
    assert "ℊ" not in message


def test_leaks_repeats_and_repairs_are_listed(tmp_path):
    root = write_dataset(tmp_path / "images", "ab", per_class=3, suffix="jpg")
    shutil.copy(root / "a/bars/0.jpg", root / "b/bars/copy")
    shutil.copy(root / "a/dots/0.jpg", root / "a/dots/again.JPG")
    (root / "b/rows/1.jpg").write_bytes((root / "b/rows/1.jpg").read_bytes()[:-40])
    _, found = read(root, tmp_path)
    assert found["leaks"] == [["a/bars/0.jpg", "b/bars/copy"]]
    assert found["duplicated"] == [*found["leaks"], ["a/dots/0.jpg", "a/dots/again.JPG"]]
    assert found["repaired"] == ["b/rows/1.jpg"]


def test_sources_are_never_changed(clean, tmp_path):
    def state():
        return {
            path: (path.stat().st_mtime_ns, path.stat().st_size)
            for path in [clean, *clean.rglob("*")]
        }

    before = state()
    read(clean, tmp_path)
    assert state() == before


def benchmark_names(counts, classes, form="{domain}/{label}"):
    return [
        f"{form.format(domain=domain, label=classes[n % len(classes)])}/{n}.jpg"
        for domain, count in counts.items()
        for n in range(count)
    ]


def test_a_benchmark_with_other_counts_is_refused():
    pacs = BUILT_IN["pacs"]
    paths = benchmark_names(pacs.editions[0], pacs.class_names, "kfold/{domain}/{label}")
    assert len(arrange(paths, "pacs").samples) == 9991
    with pytest.raises(UserError) as refusal:
        arrange(paths[:-1], "pacs")
    assert "sketch: expected 3,929, found 3,928" in str(refusal.value)
    assert "photo: expected 1,670, found 1,670" in str(refusal.value)


@pytest.mark.parametrize("spelling", ["Real World", "Real_World", "RealWorld", "real_world"])
def test_office_homes_spellings(spelling):
    counts = {"Art": 2427, "Clipart": 4365, "Product": 4439, spelling: 4357}
    listing = arrange(benchmark_names(counts, range(65)), "office_home")
    assert list(listing.counts) == ["Art", "Clipart", "Product", "Real World"]


def test_the_older_vlcs_layout():
    paths = []
    for domain, total in {"CALTECH": 1415, "LABELME": 2656, "PASCAL": 3376, "SUN": 3282}.items():
        for part, count in {
            "full": total - 400,
            "train": total - 500,
            "crossval": 100,
            "test": 400,
        }.items():
            paths += benchmark_names({domain: count}, range(5), f"VLCS/{{domain}}/{part}/{{label}}")
    listing = arrange(paths, "vlcs")
    assert (len(listing.samples), listing.splits) == (10729, {})
    assert list(listing.counts) == ["Caltech101", "LabelMe", "SUN09", "VOC2007"]
    assert {sample.label for sample in listing.samples if "/2/" in sample.name} == {"chair"}


@pytest.mark.parametrize(("edition", "total"), [(0, 24788), (1, 24330)])
def test_both_editions_of_terra_incognita(edition, total):
    terra = BUILT_IN["terra_incognita"]
    paths = benchmark_names(terra.editions[edition], terra.class_names)
    assert len(arrange(paths, "terra_incognita").samples) == total

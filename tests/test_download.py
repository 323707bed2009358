"""Each downloader with its real client, against a local server with files in the real layouts."""

import hashlib
import json
import shutil
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib import import_module
from urllib.parse import parse_qs, urlsplit

import pytest
import requests
from support import make_store, write_dataset, write_parquet

from readout_kd.datasets import builtin
from readout_kd.datasets.builtin import BUILT_IN
from readout_kd.datasets.download import download
from readout_kd.datasets.source import Source
from readout_kd.errors import UserError

ROOTS = {"pacs": "kfold", "vlcs": "VLCS", "office_home": "OfficeHomeDataset_10072016"}
PER_CLASS = 2


class Host(BaseHTTPRequestHandler):
    """The Hub (a redirect with metadata), Drive (a warning page, then the file) and plain HTTP."""

    def do_HEAD(self):
        key = self.path.rpartition("/")[2]
        if self.server.faults.get(key) == "403":
            return self.answer(403)
        content = self.server.files[key]
        linked = {
            "X-Linked-Etag": f'"{hashlib.sha256(content).hexdigest()}"',
            "X-Linked-Size": len(content),
        }
        location = f"http://localhost:{self.server.server_port}/cdn/{key}"
        return self.answer(302, headers={"Location": location, "X-Repo-Commit": "0" * 40, **linked})

    def do_GET(self):
        url = urlsplit(self.path)
        key = parse_qs(url.query).get("id", [url.path.rpartition("/")[2]])[0]
        fault, content = self.server.faults.get(key), self.server.files[key]
        html = {"Content-Type": "text/html; charset=utf-8"}
        if fault == "403":
            return self.answer(403)
        if fault == "html":
            return self.answer(200, b"<html>Quota exceeded</html>", html)
        if url.path == "/uc":
            form = (
                '<form id="download-form" action="https://drive.usercontent.google.com/download">'
                f'<input type="hidden" name="id" value="{key}"></form>'
            )
            return self.answer(200, form.encode(), html)
        if fault == "corrupt":
            content = content[:50] + b"damaged!" + content[58:]
        start = 0 if fault == "no ranges" else int(self.headers.get("Range", "bytes=0-")[6:-1])
        self.server.starts.append(start)
        headers = {
            "Content-Disposition": 'attachment; filename="file"',
            "Content-Length": len(content) - start,
        }
        if start:
            headers["Content-Range"] = f"bytes {start}-{len(content) - 1}/{len(content)}"
        stops = fault == "stops" or (fault == "stops once" and not start)
        end = len(content) * 3 // 4 if stops else None
        return self.answer(206 if start else 200, content[start:end], headers)

    def answer(self, status, body=b"", headers=None):
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | (headers or {})).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    """Every request ends here, whichever host it names."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), Host)
    server.files, server.faults, server.starts = {}, {}, []
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    local = f"http://127.0.0.1:{server.server_port}"
    template = local + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr("huggingface_hub.constants.HUGGINGFACE_CO_URL_TEMPLATE", template)
    send = requests.adapters.HTTPAdapter.send

    def send_here(adapter, request, **settings):
        named, request.url = request.url, local + request.path_url
        response = send(adapter, request, **settings | {"proxies": {}})
        response.url = request.url = named
        return response

    monkeypatch.setattr(requests.adapters.HTTPAdapter, "send", send_here)
    monkeypatch.setenv("no_proxy", "127.0.0.1,localhost")
    monkeypatch.setattr("readout_kd.datasets.transfer.CHUNK_BYTES", 1024)
    monkeypatch.setattr("readout_kd.datasets.transfer.ATTEMPTS", 2)
    monkeypatch.setattr(import_module("gdown.download"), "CHUNK_SIZE", 1024)
    yield server
    server.shutdown()


def key_of(remote):
    return remote.location if remote.host == "drive" else remote.path.rpartition("/")[2]


def camera_traps(images, root):
    """Five annotation files. Other places and animals must be left out."""
    (root / "i/eccv_18_all_images_sm").mkdir(parents=True)
    (root / "a/eccv_18_annotation_files").mkdir(parents=True)
    classes = [*BUILT_IN["terra_incognita"].class_names, "deer"]
    entries = [
        (p, p.parts[-3].removeprefix("location_"), p.parent.name)
        for p in sorted(images.glob("*/*/*"))
    ]
    entries += [(entries[0][0], "7", "cat"), (entries[0][0], "38", "deer")]
    for index, part in enumerate(["train", "cis_val", "cis_test", "trans_val", "trans_test"]):
        coco = {
            "categories": [{"id": 3 * i, "name": c} for i, c in enumerate(classes)],
            "images": [],
            "annotations": [],
        }
        for number, (path, place, label) in list(enumerate(entries))[index::5]:
            shutil.copy(path, root / f"i/eccv_18_all_images_sm/{number:04}.jpg")
            location = int(place) if index % 2 else place
            coco["images"].append(
                {"id": f"{number}", "file_name": f"{number:04}.jpg", "location": location}
            )
            # Two boxes around one kind of animal are still one image.
            coco["annotations"] += [
                {"image_id": f"{number}", "category_id": 3 * classes.index(label)}
            ] * 2
        (root / f"a/eccv_18_annotation_files/{part}_annotations.json").write_text(json.dumps(coco))
    for name, folder in {"eccv_18_all_images_sm": "i", "eccv_18_annotations": "a"}.items():
        shutil.make_archive(root / name, "gztar", root / folder)


@pytest.fixture
def publish(server, tmp_path, monkeypatch):
    """Serves a small copy of a benchmark from all its sources, and returns the plain folder."""

    def publish(name):
        real = BUILT_IN[name]
        classes = real.class_names or [f"Thing_{number}" for number in range(real.classes)]
        images = write_dataset(
            tmp_path / "plain" / ROOTS.get(name, name),
            real.domains,
            classes,
            PER_CLASS,
            suffix="jpg",
        )
        served, sources = tmp_path / "served", []
        for files in real.sources:
            paths = [served / remote.path.rpartition("/")[2] for remote in files]
            if name == builtin.TERRA:
                camera_traps(images, served)
            elif paths[0].suffix == ".parquet":
                write_parquet(images, paths, named=name != "pacs")
            else:
                kind = "zip" if paths[0].suffix == ".zip" else "gztar"
                shutil.make_archive(served / paths[0].name.split(".")[0], kind, images.parent)
            small = []
            for remote, path in zip(files, paths, strict=True):
                server.files[key_of(remote)] = content = path.read_bytes()
                md5 = remote.md5 and hashlib.md5(content).hexdigest()
                small.append(replace(remote, md5=md5, size=remote.size and len(content)))
            sources.append(tuple(small))
        counts = dict.fromkeys(real.domains, PER_CLASS * real.classes)
        monkeypatch.setitem(
            BUILT_IN, name, replace(real, editions=(counts,), sources=tuple(sources))
        )
        return images

    return publish


def fetch(name, tmp_path):
    receipt = tmp_path / "downloads/source.json"
    download(name, receipt)
    return json.loads(receipt.read_text())["from"]


def fail(server, name, source, fault):
    server.faults |= {key_of(remote): fault for remote in BUILT_IN[name].sources[source]}


def assert_complete(name, images, tmp_path):
    store = make_store(tmp_path / "downloads", tmp_path / "store", name=name)
    assert store.content == Source(name, images).read_content()
    assert not (tmp_path / "downloads/.incomplete").exists()


@pytest.mark.parametrize("name", [*ROOTS, "terra_incognita"])
def test_the_first_source(publish, tmp_path, name):
    images = publish(name)
    assert len(fetch(name, tmp_path)) == len(BUILT_IN[name].sources[0])
    assert_complete(name, images, tmp_path)


@pytest.mark.parametrize("fault", ["403", "html", "stops", "corrupt"])
@pytest.mark.parametrize("name", ROOTS)
def test_a_failing_hub_gives_way_to_drive(publish, server, tmp_path, name, fault):
    images = publish(name)
    fail(server, name, 0, fault)
    assert "drive.google.com" in fetch(name, tmp_path)[0]
    assert_complete(name, images, tmp_path)


@pytest.mark.parametrize("fault", ["403", "html", "stops", "corrupt"])
@pytest.mark.parametrize("name", ["pacs", "terra_incognita"])
def test_when_all_fail_nothing_bad_is_kept(publish, server, tmp_path, name, fault):
    images = publish(name)
    for source in range(len(BUILT_IN[name].sources)):
        fail(server, name, source, fault)
    with pytest.raises(UserError, match=rf"(?s)https://.*{{name: {name}, path: "):
        fetch(name, tmp_path)
    assert not any(path.is_file() for path in (tmp_path / "downloads").iterdir())
    server.faults.clear()
    server.starts.clear()
    fetch(name, tmp_path)
    assert_complete(name, images, tmp_path)


@pytest.mark.parametrize("source", [0, 1])
def test_a_broken_transfer_resumes(publish, server, tmp_path, source):
    images = publish("vlcs")
    fail(server, "vlcs", 0, "403")
    fail(server, "vlcs", source, "stops once")
    assert ("drive.google.com" in fetch("vlcs", tmp_path)[0]) == (source == 1)
    assert server.starts[-1] > 0
    assert_complete("vlcs", images, tmp_path)


@pytest.mark.parametrize("fault", [None, "no ranges"])
def test_the_next_invocation_continues_a_transfer(publish, server, tmp_path, fault):
    images = publish("vlcs")
    fail(server, "vlcs", 0, "stops")
    fail(server, "vlcs", 1, "403")
    with pytest.raises(UserError):
        fetch("vlcs", tmp_path)
    fail(server, "vlcs", 0, fault)
    server.starts.clear()
    fetch("vlcs", tmp_path)
    assert [start > 0 for start in server.starts] == [fault is None]
    assert_complete("vlcs", images, tmp_path)


def test_a_source_with_other_counts_gives_way(publish, server, tmp_path, caplog):
    images = publish("pacs")
    short = shutil.copytree(images, tmp_path / "short")
    (short / "photo/dog/0.jpg").unlink()
    write_parquet(short, [tmp_path / "short.parquet"])
    server.files["train-00000-of-00001.parquet"] = (tmp_path / "short.parquet").read_bytes()
    assert "drive.google.com" in fetch("pacs", tmp_path)[0]
    assert "photo: expected 14, found 13" in caplog.text
    assert_complete("pacs", images, tmp_path)


@pytest.mark.parametrize(("name", "folder"), [("pacs", "PACS"), ("office_home", "office_home")])
def test_a_domainbed_data_folder_stands_in_for_a_download(publish, tmp_path, name, folder):
    images = publish(name)
    shutil.copytree(images, tmp_path / "data" / folder)
    write_dataset(tmp_path / "data/VLCS")
    assert Source(name, tmp_path / "data").read_content() == Source(name, images).read_content()

"""Each downloader with its real client, against a local server with files in the real layouts."""

import gzip
import hashlib
import json
import shutil
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib import import_module
from types import SimpleNamespace
from urllib.parse import parse_qs, urlsplit

import pytest
import requests
import safetensors.torch
import timm
from project import CHECKOUT
from support import make_store, write_dataset, write_parquet

from readout_kd.datasets import builtin
from readout_kd.datasets.builtin import BUILT_IN
from readout_kd.datasets.download import download
from readout_kd.datasets.source import Source
from readout_kd.datasets.transfer import address
from readout_kd.errors import UserError
from readout_kd.networks.weights import fetch_pretrained
from readout_kd.spec.paths import DOWNLOADS

ROOTS = {"pacs": "kfold", "vlcs": "VLCS", "office_home": "OfficeHomeDataset_10072016"}
PER_CLASS = 2
OUTAGE_SECONDS = 10


class Host(BaseHTTPRequestHandler):
    """The Hub (a redirect with metadata), Drive (a warning page, then the file) and plain HTTP."""

    def do_GET(self):
        url, server = urlsplit(self.path), self.server
        key = parse_qs(url.query).get("id", [url.path])[0].removeprefix("/cdn")
        server.tokens.append((url.path.split("/")[1], self.headers["Authorization"]))
        fault, content = server.faults.get(key), server.files.get(key)
        html = {"Content-Type": "text/html; charset=utf-8"}
        if content is None or fault == "403":
            return self.answer(403 if content else 404)
        if "/resolve/" in url.path and not url.path.startswith("/cdn"):
            return self.redirect(key, content)
        if server.passing and self.command == "GET":
            if (status := server.passing.pop(0)) == "slow":
                return threading.Event().wait(0.3)
            return self.answer(status, b"<html>Busy</html>", html | server.advice)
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
        server.starts.append(start)
        if start >= len(content):
            return self.answer(416)
        headers = {
            "Content-Disposition": 'attachment; filename="file"',
            "Content-Length": len(content) - start,
        }
        if start:
            headers["Content-Range"] = f"bytes {start}-{len(content) - 1}/{len(content)}"
        stops = fault == "stops" or (fault in ("stops once", "outage") and not start)
        end = len(content) * 3 // 4 if stops else None
        if fault == "trickles":
            end = start + len(content) // 20 + 1024
        if fault == "outage" and stops:
            del server.faults[key]
            server.go_down()
        return self.answer(206 if start else 200, content[start:end], headers)

    def do_HEAD(self):
        self.do_GET()

    def redirect(self, key, content):
        headers = {
            "Location": f"http://localhost:{self.server.server_port}/cdn{key}",
            "X-Linked-Etag": f'"{hashlib.sha256(content).hexdigest()}"',
            "X-Linked-Size": len(content),
            "X-Repo-Commit": "0" * 40,
        }
        self.answer(302, headers=headers)

    def answer(self, status, body=b"", headers=None):
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | (headers or {})).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Host)
        self.files, self.faults, self.starts, self.tokens = {}, {}, [], []
        # Statuses for the next requests, and the headers that go with them.
        self.passing, self.advice = [], {}
        self.waits, self.back_at = [], None
        self.start()

    def start(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def go_down(self):
        """Refuse connections until the client has waited for the length of the outage."""
        self.shutdown()
        self.socket.close()
        self.back_at = sum(self.waits) + OUTAGE_SECONDS

    def sleep(self, seconds):
        self.waits.append(seconds)
        if self.back_at is not None and sum(self.waits) >= self.back_at:
            self.come_back()

    def come_back(self):
        self.socket, self.back_at = socket.create_server(self.server_address), None
        self.start()


@pytest.fixture
def server(monkeypatch, tmp_path):
    """Every request ends here, whichever host it names, and waiting takes no time."""
    server = Server()
    local = f"http://127.0.0.1:{server.server_port}"
    template = local + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr("huggingface_hub.constants.HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    send = requests.adapters.HTTPAdapter.send

    def send_here(adapter, request, **settings):
        named, request.url = request.url, local + request.path_url
        response = send(adapter, request, **settings | {"proxies": {}})
        response.url = request.url = named
        return response

    monkeypatch.setattr(requests.adapters.HTTPAdapter, "send", send_here)
    monkeypatch.setenv("no_proxy", "127.0.0.1,localhost")
    monkeypatch.setenv("HF_TOKEN", "made-up")
    monkeypatch.setattr("time.sleep", server.sleep)
    monkeypatch.setattr("readout_kd.datasets.transfer.CHUNK_BYTES", 1024)
    monkeypatch.setattr(import_module("gdown.download"), "CHUNK_SIZE", 1024)
    yield server
    server.shutdown()
    server.server_close()


def key_of(remote):
    return remote.location if remote.host == "drive" else urlsplit(address(remote)).path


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
            if paths[0].exists():
                pass
            elif files[0] == builtin.TERRA_ANNOTATIONS:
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
                sha256 = remote.sha256 and hashlib.sha256(content).hexdigest()
                size = remote.size and len(content)
                small.append(replace(remote, md5=md5, sha256=sha256, size=size))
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


def only(server, name, source):
    for earlier in range(source):
        fail(server, name, earlier, "403")


def addresses(name, source):
    return [address(remote) for remote in BUILT_IN[name].sources[source]]


@pytest.mark.parametrize(
    ("name", "source"),
    [(name, source) for name in BUILT_IN for source in range(len(BUILT_IN[name].sources))],
)
def test_each_source_gives_the_same_images(publish, server, tmp_path, name, source):
    images = publish(name)
    only(server, name, source)
    assert fetch(name, tmp_path) == addresses(name, source)
    assert not server.waits
    assert_complete(name, images, tmp_path)


@pytest.mark.parametrize("fault", ["html", "stops", "corrupt"])
@pytest.mark.parametrize("name", ["pacs", "vlcs", "terra_incognita"])
def test_a_failing_source_gives_way_to_the_next(publish, server, tmp_path, name, fault):
    images = publish(name)
    fail(server, name, 0, fault)
    assert fetch(name, tmp_path) == addresses(name, 1)
    assert_complete(name, images, tmp_path)


def test_a_file_that_changed_on_the_hub_is_refused(publish, server, tmp_path, caplog):
    publish("vlcs")
    key = key_of(BUILT_IN["vlcs"].sources[0][0])
    server.files[key] = server.files[key][::-1]
    assert fetch("vlcs", tmp_path) == addresses("vlcs", 1)
    assert "VLCS.tar.gz has sha256" in caplog.text


EACH_HOST = pytest.mark.parametrize(
    ("name", "source"), [("vlcs", 0), ("vlcs", 1), ("terra_incognita", 0)]
)


@EACH_HOST
def test_a_busy_or_slow_server_is_waited_for(publish, server, tmp_path, monkeypatch, name, source):
    monkeypatch.setattr("readout_kd.datasets.transfer.TIMEOUT_SECONDS", (60, 0.2))
    publish(name)
    only(server, name, source)
    server.passing = [429, 503, "slow"]
    assert fetch(name, tmp_path) == addresses(name, source)
    assert not server.passing
    assert server.waits[0] == 2


@pytest.mark.parametrize(("asked", "waited"), [(40, 40), (86_400, 300)])
def test_a_server_may_say_how_long_to_wait(publish, server, tmp_path, asked, waited):
    publish("vlcs")
    server.passing, server.advice = [429], {"Retry-After": asked}
    assert fetch("vlcs", tmp_path) == addresses("vlcs", 0)
    assert server.waits == [waited]


@EACH_HOST
@pytest.mark.parametrize("fault", ["outage", "trickles"])
def test_a_broken_transfer_resumes(publish, server, tmp_path, name, source, fault):
    images = publish(name)
    only(server, name, source)
    server.faults[key_of(BUILT_IN[name].sources[source][-1])] = fault
    assert fetch(name, tmp_path) == addresses(name, source)
    assert server.starts[-1] > 0
    assert sum(server.waits) >= OUTAGE_SECONDS if fault == "outage" else len(server.starts) > 7
    assert_complete(name, images, tmp_path)


@pytest.mark.parametrize("fault", [429, 503, "outage"])
def test_pretrained_weights_are_waited_for_too(server, tmp_path, fault):
    state = timm.create_model("test_resnet").state_dict()
    key = "/timm/test_resnet.r160_in1k/resolve/main/model.safetensors"
    server.files[key] = safetensors.torch.save(state)
    if fault == "outage":
        server.faults[key] = fault
    else:
        server.passing = [fault, fault]
    fetch_pretrained("test_resnet.r160_in1k", path := tmp_path / "w.safetensors")
    assert server.waits
    assert path.read_bytes() == server.files[key]


def test_the_token_goes_to_the_hub_alone(publish, server, tmp_path):
    for name in ("vlcs", "terra_incognita"):
        publish(name)
    fail(server, "vlcs", 0, "corrupt")
    fetch("vlcs", tmp_path)
    fetch("terra_incognita", tmp_path / "terra")
    assert dict(server.tokens) == {
        "datasets": "Bearer made-up",
        **dict.fromkeys(["cdn", "uc", "download", "public-datasets-lila"]),
    }


def test_a_second_experiment_waits_for_the_download_and_keeps_it(
    publish, server, tmp_path, monkeypatch
):
    images = publish("vlcs")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("readout_kd.util.progress.job_log", lambda _: nullcontext())
    job = SimpleNamespace(wildcards=SimpleNamespace(dataset="vlcs"), log=[""])
    script = (CHECKOUT / "workflow/scripts/download.py").read_text()
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda _: exec(script, {"snakemake": job}), range(2)))
    assert len(server.starts) == 1
    assert (
        Source("vlcs", DOWNLOADS / "vlcs").read_content() == Source("vlcs", images).read_content()
    )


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
    server.files[key_of(BUILT_IN["pacs"].sources[0][0])] = (tmp_path / "short.parquet").read_bytes()
    assert fetch("pacs", tmp_path) == addresses("pacs", 1)
    assert "photo: expected 14, found 13" in caplog.text
    assert_complete("pacs", images, tmp_path)


@pytest.mark.parametrize(("name", "folder"), [("pacs", "PACS"), ("office_home", "office_home")])
def test_a_domainbed_data_folder_stands_in_for_a_download(publish, tmp_path, name, folder):
    images = publish(name)
    shutil.copytree(images, tmp_path / "data" / folder)
    write_dataset(tmp_path / "data/VLCS")
    assert Source(name, tmp_path / "data").read_content() == Source(name, images).read_content()


@pytest.mark.parametrize("annotations", ["published", "gunzipped", "unpacked", "both"])
@pytest.mark.parametrize("images", ["published", "gunzipped", "unpacked"])
def test_terra_incognitas_archives_in_any_form(publish, tmp_path, images, annotations):
    plain, name = publish("terra_incognita"), "terra_incognita"
    (folder := tmp_path / "cct").mkdir()
    for form, remote in [(images, builtin.TERRA_IMAGES), (annotations, builtin.TERRA_ANNOTATIONS)]:
        archive = tmp_path / "served" / remote.path
        if form in ("published", "both"):
            shutil.copy(archive, folder)
        if form in ("unpacked", "both"):
            shutil.unpack_archive(archive, folder, filter="data")
        if form == "gunzipped":
            (folder / archive.stem).write_bytes(gzip.decompress(archive.read_bytes()))
    assert Source(name, folder).read_content() == Source(name, plain).read_content()

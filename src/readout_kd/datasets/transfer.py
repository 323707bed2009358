"""One remote file to disk: resumed if interrupted, and kept only if it is the right file."""

import hashlib
import shutil
from pathlib import Path

import gdown
import requests
from huggingface_hub import get_hf_file_metadata, hf_hub_url

from readout_kd.datasets.builtin import RemoteFile
from readout_kd.errors import UserError
from readout_kd.util.progress import Progress

ATTEMPTS = 4
TIMEOUT_SECONDS = 60
CHUNK_BYTES = 2**16
SHA256_LENGTH = 64


def address(remote: RemoteFile) -> str:
    if remote.host == "drive":
        return f"https://drive.google.com/uc?id={remote.location}"
    if remote.host == "hub":
        repository, revision = remote.location.split("@")
        return hf_hub_url(repository, remote.path, repo_type="dataset", revision=revision)
    return f"{remote.location}/{remote.path}"


def transfer(remote: RemoteFile, path: Path) -> None:
    """An interrupted transfer leaves its part beside `path`, and the next one continues it."""
    url, size, checksums = address(remote), remote.size, {"md5": remote.md5}
    if remote.host == "hub":
        metadata = get_hf_file_metadata(url, timeout=TIMEOUT_SECONDS)
        url, size = metadata.location, size or metadata.size
        # The Hub's tag for a large file is its SHA-256.
        if len(metadata.etag or "") == SHA256_LENGTH:
            checksums["sha256"] = metadata.etag
    progress = Progress(f"Downloading {path.name}", size or 0, "B")
    if remote.host == "drive":
        _from_drive(url, path, progress)
    elif not path.exists():
        _from_web(url, path, progress)
    try:
        _verify(path, size, checksums)
    except UserError:
        path.unlink()
        raise


def _from_drive(url: str, path: Path, progress: Progress) -> None:
    def show(done: int, total: int | None) -> None:
        progress.total = total or 0
        progress.update(done)

    gdown.download(
        url,
        str(path),
        quiet=True,
        use_cookies=False,
        resume=True,
        progress=show,
        timeout=TIMEOUT_SECONDS,
        retries=ATTEMPTS - 1,
    )


def _from_web(url: str, path: Path, progress: Progress) -> None:
    part = path.with_name(f"{path.name}.part")
    part.touch()
    if (missing := progress.total - part.stat().st_size) > shutil.disk_usage(part).free:
        raise UserError(f"the disk has no room for another {missing:,} bytes")
    failures = 0
    while True:
        before = part.stat().st_size
        try:
            _continue(url, part, progress)
            break
        except (requests.ConnectionError, requests.exceptions.ChunkedEncodingError):
            # A long transfer may break many times. Only attempts that gain nothing count.
            failures += part.stat().st_size <= before
            if failures >= ATTEMPTS:
                raise
    part.replace(path)


def _continue(url: str, part: Path, progress: Progress) -> None:
    headers = {"Range": f"bytes={part.stat().st_size}-", "Accept-Encoding": "identity"}
    with requests.get(url, headers=headers, stream=True, timeout=TIMEOUT_SECONDS) as response:
        if response.status_code == requests.codes.range_not_satisfiable:
            return  # Nothing is left to send. Verification decides whether the part is good.
        response.raise_for_status()
        if "html" in response.headers.get("Content-Type", ""):
            raise UserError("the server sent a web page instead of the file")
        with part.open("ab" if response.status_code == requests.codes.partial else "wb") as file:
            for chunk in response.iter_content(CHUNK_BYTES):
                file.write(chunk)
                progress.update(file.tell())


def _verify(path: Path, size: int | None, checksums: dict[str, str | None]) -> None:
    if size is not None and (found := path.stat().st_size) != size:
        raise UserError(f"{path.name} has {found:,} bytes, not {size:,}")
    for algorithm, expected in checksums.items():
        if expected:
            with path.open("rb") as file:
                actual = hashlib.file_digest(file, algorithm).hexdigest()
            if actual != expected:
                raise UserError(f"{path.name} has {algorithm} {actual}, not {expected}")

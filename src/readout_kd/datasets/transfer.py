"""One remote file to disk: resumed if interrupted, and kept only if it is the right file.

The Hub's files come by plain HTTP, because `hf_hub_download` throws away what it has received when
a transfer fails or is stopped, and doesn't check a file's digest.
"""

import hashlib
import shutil
from pathlib import Path

import gdown
import requests
from huggingface_hub import constants, hf_hub_url
from huggingface_hub.utils import build_hf_headers

from readout_kd.datasets.builtin import RemoteFile
from readout_kd.errors import UserError
from readout_kd.util.progress import Progress
from readout_kd.util.retries import with_retries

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
    if path.exists():
        return
    if remote.host == "hub" and constants.HF_HUB_OFFLINE:
        raise UserError("HF_HUB_OFFLINE is set")
    part = path.with_name(f"{path.name}.unverified")
    progress = Progress(f"Downloading {path.name}", remote.size or 0, "B")
    client = _from_drive if remote.host == "drive" else _from_web
    announced = with_retries(
        lambda: client(remote, part, progress),
        # gdown gives its own name to the file that it is writing.
        progress=lambda: sum(file.stat().st_size for file in path.parent.iterdir()),
    )
    try:
        _verify(part, remote.size, {"md5": remote.md5, "sha256": remote.sha256 or announced})
    except UserError:
        part.unlink()
        raise
    part.replace(path)


def _from_drive(remote: RemoteFile, part: Path, progress: Progress) -> None:
    def show(done: int, total: int | None) -> None:
        progress.total = total or 0
        progress.update(done)

    gdown.download(
        address(remote),
        str(part),
        quiet=True,
        use_cookies=False,
        resume=True,
        progress=show,
        timeout=TIMEOUT_SECONDS,
    )


def _from_web(remote: RemoteFile, part: Path, progress: Progress) -> str | None:
    """Returns the file's SHA-256, if the server gave it."""
    part.touch()
    start = part.stat().st_size
    # requests drops the token when the Hub redirects to another host.
    headers = build_hf_headers() if remote.host == "hub" else {}
    headers |= {"Range": f"bytes={start}-", "Accept-Encoding": "identity"}
    with requests.get(
        address(remote), headers=headers, stream=True, timeout=TIMEOUT_SECONDS
    ) as response:
        # That status means that nothing is left to send.
        if response.status_code != requests.codes.range_not_satisfiable:
            response.raise_for_status()
            _receive(response, part, progress)
    tags = (hop.headers.get("X-Linked-Etag", "").strip('"') for hop in response.history)
    return next((tag for tag in tags if len(tag) == SHA256_LENGTH), None)


def _receive(response: requests.Response, part: Path, progress: Progress) -> None:
    if "html" in response.headers.get("Content-Type", ""):
        raise UserError("the server sent a web page instead of the file")
    with part.open("ab" if response.status_code == requests.codes.partial else "wb") as file:
        if (coming := int(response.headers.get("Content-Length", 0))) > shutil.disk_usage(
            part
        ).free:
            raise UserError(f"the disk has no room for another {coming:,} bytes")
        progress.total = file.tell() + coming if coming else progress.total
        for chunk in response.iter_content(CHUNK_BYTES):
            file.write(chunk)
            progress.update(file.tell())


def _verify(part: Path, size: int | None, digests: dict[str, str | None]) -> None:
    if size is not None and (found := part.stat().st_size) != size:
        raise UserError(f"{part.stem} has {found:,} bytes, not {size:,}")
    for algorithm, expected in digests.items():
        if expected:
            with part.open("rb") as file:
                actual = hashlib.file_digest(file, algorithm).hexdigest()
            if actual != expected:
                raise UserError(f"{part.stem} has {algorithm} {actual}, not {expected}")

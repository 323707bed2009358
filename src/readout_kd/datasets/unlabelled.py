"""A folder of images without labels, from the place where a model is to be used."""

from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from readout_kd.datasets.containers import as_bytes
from readout_kd.datasets.image_files import find_images
from readout_kd.datasets.ranges import ValueRange, shared_ranges
from readout_kd.errors import UserError
from readout_kd.spec.entries import takes_unlabelled
from readout_kd.spec.settings import RunSpec
from readout_kd.util.files import digest, file_digest


@cache
def unlabelled_files(options: Any) -> list[Path]:
    """At most `options.max_images` of those in `options.images`, at any depth."""
    folder = Path(options.images).expanduser()
    if not folder.is_dir():
        raise UserError(f"There is no folder {folder.absolute()} of unlabelled images.")
    if not (files := list(find_images([folder]))):
        raise UserError(f"There are no images in {folder}, the folder of unlabelled ones.")
    chosen = np.random.default_rng(0).permutation(len(files))[: options.max_images]
    return [files[index] for index in sorted(chosen)]


def unlabelled_inputs(spec: RunSpec) -> dict[str, str | None]:
    """For a run's identity. The digest is None where the images aren't to be had."""
    if not takes_unlabelled(spec.method):
        return {}
    with suppress(UserError, OSError):
        return {"unlabelled": _content(spec.options)}
    return {"unlabelled": None}


def read_unlabelled(options: Any, size: int) -> tuple[Any, Any]:
    """Their pixels, and their heights and widths before resizing."""
    from readout_kd.datasets.decode import Decoded, decode  # Planning needs no codecs.

    def read(path: Path, ranges: list[ValueRange]) -> Decoded:
        try:
            return decode(as_bytes(path), size, ranges)
        except (UserError, OSError) as error:
            raise UserError(f"Can't read {path}: {error}. Fix or remove it.") from error

    images = [read(path, []) for path in unlabelled_files(options)]
    # Images of more than 8 bits are scaled as one domain.
    if ranges := shared_ranges(image.extremes for image in images if image.extremes):
        images = [read(path, ranges) for path in unlabelled_files(options)]
    return np.stack([image.pixels for image in images]), np.array([i.size for i in images])


@cache
def _content(options: Any) -> str:
    return digest([file_digest(path) for path in unlabelled_files(options)])

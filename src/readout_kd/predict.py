"""Classifying image files with a trained model, reading them exactly as training did."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from readout_kd.data.augment import plain_views
from readout_kd.data.containers import Folder
from readout_kd.data.decode import decode
from readout_kd.data.layout import is_ignored
from readout_kd.data.source import as_bytes
from readout_kd.errors import UserError
from readout_kd.networks.backbone import Network
from readout_kd.networks.folding import fold_batch_norm
from readout_kd.networks.weights import open_trained
from readout_kd.runtime import Runtime


class Prediction(NamedTuple):
    path: Path
    label: str
    probability: float


class Unreadable(NamedTuple):
    path: Path
    reason: str


def find_images(paths: Iterable[Path]) -> Iterator[Path]:
    """A file that is named is always tried. In a folder, clutter and documents are passed over."""
    for path in paths:
        if path.is_dir():
            names = sorted(Folder(path).names())
            yield from (
                path / name for name in names if not name.endswith("/") and not is_ignored(name)
            )
        else:
            yield path


@torch.no_grad()
def predict_files(model_path: Path, files: list[Path]) -> Iterator[Prediction | Unreadable]:
    model, about = open_trained(model_path)
    size, runtime = about["image_size"], Runtime.plain()
    network = Network(model, size, freeze_bn=True).eval()
    fold_batch_norm(model, network.blank_image())
    network.to(runtime.device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def read(path: Path) -> NDArray[np.uint8] | Unreadable:
        try:
            return decode(as_bytes(path), size).pixels
        except UserError as error:
            return Unreadable(path, str(error))
        except OSError as error:
            return Unreadable(path, error.strerror or str(error))

    length = runtime.evaluation_batch(size)
    with ThreadPoolExecutor(torch.get_num_threads()) as readers:
        for start in range(0, len(files), length):
            paths = files[start : start + length]
            found = list(readers.map(read, paths))
            yield from (item for item in found if isinstance(item, Unreadable))
            images = [
                (p, item)
                for p, item in zip(paths, found, strict=True)
                if isinstance(item, np.ndarray)
            ]
            if not images:
                continue
            pixels = runtime.upload(np.stack([pixels for _, pixels in images]))
            best = network(plain_views(pixels)).logits.softmax(1).cpu().max(1)
            for (path, _), probability, label in zip(images, *best, strict=True):
                yield Prediction(path, about["classes"][label], float(probability))

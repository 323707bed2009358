"""Classifying image files with a trained model, reading them exactly as training did."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from readout_kd.datasets.containers import Folder, as_bytes
from readout_kd.datasets.decode import decode
from readout_kd.datasets.image_files import image_files
from readout_kd.datasets.listing import Listing
from readout_kd.datasets.ranges import ValueRange
from readout_kd.errors import UserError
from readout_kd.spec.model_files import ONNX
from readout_kd.spec.records import MODEL
from readout_kd.util.provenance import usable_cores
from readout_kd.util.startup import quick_imports


class Classifier(Protocol):
    about: dict[str, Any]
    batch_size: int

    def logits(self, pixels: NDArray[np.uint8]) -> NDArray[np.float32]:
        """`pixels` is [images, size, size, RGB]."""


class Prediction(NamedTuple):
    path: Path
    label: str
    probability: float


class Unreadable(NamedTuple):
    path: Path
    reason: str


def find_images(paths: Iterable[Path]) -> Iterator[Path]:
    """A file that is named is always tried. In a folder, only images are."""
    for path in paths:
        if path.is_dir():
            folder = Folder(path)
            yield from (
                path / name for name in sorted(image_files(folder, folder.names(), Listing()))
            )
        else:
            yield path


def open_classifier(path: Path) -> Classifier:
    """Each kind imports only its own runtime: torch takes seconds to start."""
    if path.is_dir():
        path /= ONNX if (path / ONNX).exists() else MODEL
    with quick_imports():
        if path.suffix.lower() == ".onnx":
            from readout_kd.deploy.onnx_classifier import OnnxClassifier as Kind
        else:
            from readout_kd.deploy.torch_classifier import TorchClassifier as Kind  # type: ignore[assignment]
    return Kind(path)


def predict_files(classifier: Classifier, files: list[Path]) -> Iterator[Prediction | Unreadable]:
    about = classifier.about
    size, classes = about.get("decode_size", about["image_size"]), about["classes"]
    ranges = [ValueRange(*stored) for stored in about.get("value_ranges", [])]

    def read(path: Path) -> NDArray[np.uint8] | Unreadable:
        try:
            return decode(as_bytes(path), size, ranges).pixels
        except UserError as error:
            return Unreadable(path, str(error))
        except OSError as error:
            return Unreadable(path, error.strerror or str(error))

    with ThreadPoolExecutor(usable_cores()) as readers:
        for start in range(0, len(files), classifier.batch_size):
            paths = files[start : start + classifier.batch_size]
            found = list(readers.map(read, paths))
            yield from (item for item in found if isinstance(item, Unreadable))
            images = [
                (p, item)
                for p, item in zip(paths, found, strict=True)
                if isinstance(item, np.ndarray)
            ]
            if not images:
                continue
            logits = classifier.logits(np.stack([pixels for _, pixels in images]))
            probabilities = 1 / np.exp(logits - logits.max(1, keepdims=True)).sum(1)
            for (path, _), label, chance in zip(
                images, logits.argmax(1), probabilities, strict=True
            ):
                yield Prediction(path, classes[label], float(chance))

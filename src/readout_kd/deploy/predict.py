"""Classifying images with a trained model, reading them exactly as training did."""

import io
import json
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from readout_kd.analysis.metrics import probabilities
from readout_kd.datasets.containers import Content, as_bytes
from readout_kd.datasets.decode import decode
from readout_kd.datasets.ranges import ValueRange
from readout_kd.errors import UserError
from readout_kd.spec.model_files import CONFIG, FIT_EXPORT, KEY, ONNX
from readout_kd.spec.records import MODEL
from readout_kd.util.files import file_digest
from readout_kd.util.provenance import usable_cores
from readout_kd.util.startup import quick_imports


class Runner(Protocol):
    about: dict[str, Any]
    batch_size: int

    def logits(self, pixels: NDArray[np.uint8]) -> NDArray[np.float32]:
        """`pixels` is [images, size, size, RGB]."""


class Prediction(NamedTuple):
    name: str
    # Of each class.
    probabilities: NDArray[np.float32]
    pixels: NDArray[np.uint8]


class Unreadable(NamedTuple):
    name: str
    reason: str

    def __str__(self) -> str:
        return f"Can't read {self.name}: {self.reason}"


def model_file(path: Path) -> Path:
    """Given that file, an export's or a run's folder, or the folder that `fit` wrote."""
    if not path.is_dir():
        return path
    places = [folder / name for folder in (path, path / FIT_EXPORT) for name in (ONNX, MODEL)]
    if not (found := next((place for place in places if place.exists()), None)):
        raise UserError(f"There is no model in {path}: it has no {ONNX} or {MODEL}.")
    return found


def open_runner(path: Path) -> Runner:
    """Each kind imports only its own runtime: torch takes seconds to start."""
    with quick_imports():
        if path.suffix.lower() == ".onnx":
            from readout_kd.deploy.onnx_classifier import OnnxClassifier

            return OnnxClassifier(path)
        from readout_kd.deploy.torch_classifier import TorchClassifier

    runner = TorchClassifier(path)
    # An export's weights are its run's own file, so their temperature is in the config beside them.
    if (config := path.with_name(CONFIG)).exists():
        about = json.loads(config.read_bytes()).get(KEY, {})
        if "temperature" in about and about["model_digest"] == file_digest(path):
            runner.about["temperature"] = about["temperature"]
    return runner


def predict_images(
    runner: Runner, images: Iterable[tuple[str, Content | Image.Image]]
) -> Iterator[Prediction | Unreadable]:
    """`images` come with their names. Only a batch of them is held at a time."""
    about, images = runner.about, iter(images)
    size = about.get("decode_size", about["image_size"])
    ranges = [ValueRange(*stored) for stored in about.get("value_ranges", [])]

    def read(named: tuple[str, Content]) -> NDArray[np.uint8] | Unreadable:
        try:
            return decode(as_bytes(named[1]), size, ranges).pixels
        except UserError as error:
            return Unreadable(named[0], str(error))
        except OSError as error:
            return Unreadable(named[0], error.strerror or str(error))

    with ThreadPoolExecutor(usable_cores()) as readers:
        while batch := [(name, _content(own)) for name, own in islice(images, runner.batch_size)]:
            found = list(readers.map(read, batch))
            if pixels := [item for item in found if not isinstance(item, Unreadable)]:
                logits = runner.logits(np.stack(pixels))
                chances = iter(probabilities(logits, about.get("temperature", 1)))
            for (name, _), item in zip(batch, found, strict=True):
                yield (
                    item if isinstance(item, Unreadable) else Prediction(name, next(chances), item)
                )


class Ranking:
    """The columns that are given for each image, after its path."""

    def __init__(self, classes: list[str], top: int = 1, min_probability: float = 0) -> None:
        if top < 1:
            raise UserError(f"top must be 1 or more, but is {top}.")
        if not 0 <= min_probability <= 1:
            raise UserError(
                f"The least probability must be from 0 to 1, but is {min_probability:g}."
            )
        self.classes, self.top, self.least = classes, min(top, len(classes)), min_probability
        ranks = ["", *(f"_{rank}" for rank in range(2, self.top + 1))]
        self.columns = [name + rank for rank in ranks for name in ("class", "probability")]

    def cells(self, chances: NDArray[np.float32]) -> list[str | float | None]:
        cells: list[str | float | None] = []
        for index in np.argsort(-chances, kind="stable")[: self.top]:
            chance = float(chances[index])
            cells += [self.classes[index] if chance >= self.least else None, chance]
        return cells


def _content(image: Content | Image.Image) -> Content:
    """An image in memory goes through a lossless file, so that it is read as any other is."""
    if not isinstance(image, Image.Image):
        return image
    file = io.BytesIO()
    if image.mode in ("1", "L", "LA", "P", "RGB", "RGBA"):
        image.save(file, "PNG", compress_level=0, exif=image.getexif())
    else:
        image.save(file, "TIFF")
    return file.getvalue()

"""`readout_kd.fit` and `readout_kd.load`."""

import os
import signal
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from PIL import Image

from readout_kd.datasets.containers import Content
from readout_kd.datasets.image_files import find_images
from readout_kd.deploy.evaluate import Evaluation, evaluate
from readout_kd.deploy.predict import Ranking, Unreadable, model_file, open_runner, predict_images
from readout_kd.errors import UserError

Location = str | os.PathLike[str]
Picture = Location | Image.Image


class Classifier:
    """A trained model. Get one from `fit` or `load`."""

    def __init__(self, path: Location) -> None:
        self.path = model_file(Path(path).expanduser()).absolute()
        self._runner = open_runner(self.path)
        self.classes: list[str] = list(self._runner.about["classes"])

    def __repr__(self) -> str:
        return f"<Classifier of {len(self.classes):,} classes, from {self.path}>"

    def predict(
        self, images: Picture | Iterable[Picture], top: int = 1, min_probability: float = 0
    ) -> pd.DataFrame:
        """A row for each image, in order, with its `path`, `class` and `probability`.

        `images` are files, folders or PIL images. A class below `min_probability` is left missing.
        `top` adds the columns `class_2`, `probability_2` and so on.
        """
        ranking, rows = Ranking(self.classes, top, min_probability), []
        for found in predict_images(self._runner, _named(images)):
            if isinstance(found, Unreadable):
                raise UserError(str(found))
            rows.append([found.name or None, *ranking.cells(found.probabilities)])
        return pd.DataFrame(rows, columns=["path", *ranking.columns])

    def evaluate(
        self,
        data: Location,
        *,
        split: str | None = None,
        levels: str | Sequence[str] = (),
        columns: Mapping[str, str | int] | None = None,
        exclude: str | Sequence[str] = (),
    ) -> Evaluation:
        """Scores on labelled images, as the dictionary that `readout-kd evaluate --json` prints."""
        from readout_kd.config.datasets import read_reading  # pydantic is slow to import.

        reading = read_reading(levels, columns, exclude)
        found = evaluate(self._runner, self.path.parent, Path(data).expanduser(), reading, split)
        for warning in found["warnings"]:
            warnings.warn(warning, stacklevel=2)
        return found


def load(path: Location) -> Classifier:
    """From `fit`'s folder, an export's folder, a `model.onnx` or a `model.safetensors`."""
    return Classifier(path)


def fit(
    data: Location,
    out: Location | None = None,
    *,
    unlabelled: Location | None = None,
    minutes: float | None = None,
    seed: int = 0,
    cores: int | None = None,
    levels: str | Sequence[str] = (),
    columns: Mapping[str, str | int] | None = None,
    exclude: str | Sequence[str] = (),
) -> Classifier:
    """Does what `readout-kd fit` does, and returns the model."""
    from readout_kd.config.datasets import read_reading
    from readout_kd.recipe.command import default_folder

    reading, data = read_reading(levels, columns, exclude), Path(data).expanduser()
    out = Path(out).expanduser() if out else default_folder(data)
    options: list[tuple[str, Any]] = [
        ("out", out),
        ("unlabelled", unlabelled and Path(unlabelled).expanduser()),
        ("minutes", minutes),
        ("seed", seed),
        ("cores", cores),
        ("levels", "/".join(reading.get("levels", [])) or None),
        *(("columns", f"{role}={name}") for role, name in reading.get("columns", {}).items()),
        *(("exclude", pattern) for pattern in reading.get("exclude", [])),
    ]
    given = [f"--{name}={value}" for name, value in options if value is not None]
    _run([sys.executable, "-P", "-m", "readout_kd.cli", "fit", *given, "--", str(data)])
    return load(out)


def _run(command: list[str]) -> None:
    """In a process of its own, since `fit` changes the working folder and starts others."""
    with (
        tempfile.TemporaryFile("w+") as errors,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=errors, text=True) as process,
    ):
        try:
            for line in process.stdout or ():
                print(line, end="", flush=True)  # A notebook shows only what Python prints.
        except KeyboardInterrupt:
            process.send_signal(signal.SIGINT)
            process.wait()
            raise
        if process.wait():
            errors.seek(0)
            raise UserError(errors.read().strip().removeprefix("Error: "))


def _named(images: Picture | Iterable[Picture]) -> Iterator[tuple[str, Content | Image.Image]]:
    for image in [images] if isinstance(images, str | os.PathLike | Image.Image) else images:
        if isinstance(image, Image.Image):
            yield str(getattr(image, "filename", "")), image
        elif isinstance(image, str | os.PathLike):
            if not (files := list(find_images([Path(image).expanduser()]))):
                raise UserError(f"There are no images in {image}.")
            yield from ((str(file), file) for file in files)
        else:
            raise TypeError(
                f"An image must be a path or a PIL image, not {type(image).__name__}. For an "
                "array, use `PIL.Image.fromarray`."
            )

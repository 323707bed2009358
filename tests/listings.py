"""Datasets that are only a list of paths, and stores of small distinct pictures."""

from pathlib import Path

import numpy as np
from PIL import Image

from readout_kd.batches.store import DESCRIPTION, ImageStore, read_description
from readout_kd.datasets.prepare import prepare
from readout_kd.datasets.source import Source


class Names:
    def __init__(self, paths):
        self.paths = paths

    def names(self):
        return self.paths


def arrange(paths, name="mine", **reading):
    source = Source(name, Path(__file__).parent, reading)
    source.container = Names(paths)
    return source.listing


def names(*folders, count=3):
    return [f"{folder}/{number}.jpg" for folder in folders for number in range(count)]


def picture(seed, size=96):
    """Colours that vary at several scales, as a photograph's do."""
    rng = np.random.default_rng(seed)
    layers = [
        Image.fromarray(rng.integers(0, 256, (n, n, 3), np.uint8)).resize(
            (size, size), Image.BICUBIC
        )
        for n in (3, 8, 20)
    ]
    return Image.fromarray(np.mean(layers, axis=0).astype(np.uint8))


def save(image, path, **settings):
    path.parent.mkdir(parents=True, exist_ok=True)
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(path, **settings)


def prepared(path, folder, size=16, name="mine", **reading):
    prepare(Source(name, path, reading), size, folder, workers=1)
    return ImageStore(folder), read_description(folder / DESCRIPTION)

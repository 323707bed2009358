"""Made-up images, so that real steps can run with no download."""

from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
from PIL import Image

from readout_kd.batches.store import ImageStore
from readout_kd.datasets.prepare import prepare
from readout_kd.datasets.source import Source
from readout_kd.spec.entries import entry_of
from readout_kd.spec.settings import RANDOM, Fold, RunSpec

FOLD = Fold("made_up", held_out="domain0", seed=0)
CLASSES, IMAGES_PER_CLASS = 3, 4


def made_up_store(folder: Path, sources: int, image_size: int) -> ImageStore:
    """Each class has a colour of its own, so that there is something to learn."""
    folder = folder / f"{sources}-sources-{image_size}px"
    if not folder.exists():
        rng = np.random.default_rng(0)
        for domain, label in product(range(sources + 1), range(CLASSES)):
            place = folder / "images" / f"domain{domain}" / f"class{label}"
            place.mkdir(parents=True)
            for number in range(IMAGES_PER_CLASS):
                pixels = rng.integers(150, size=(16, 16, 3)) + 100 * np.eye(3)[label]
                Image.fromarray(pixels.astype(np.uint8)).save(place / f"{number}.png")
        prepare(Source(FOLD.dataset, folder / "images"), image_size, folder / "store", workers=1)
    return ImageStore(folder / "store")


def on_made_up_images(spec: RunSpec, steps: int, batch_per_domain: int) -> RunSpec:
    """ERM with this run's model and settings."""
    train = replace(spec.train, steps=steps, batch_per_domain=batch_per_domain)
    options = entry_of("erm").options()
    return replace(spec, fold=FOLD, method="erm", options=options, weights=RANDOM, train=train)

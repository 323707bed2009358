"""The images that a model was surest of and got wrong. Some will turn out to be mislabelled."""

import base64
import io
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from PIL import Image

from readout_kd.analysis.assessment import Assessment
from readout_kd.analysis.metrics import probabilities
from readout_kd.analysis.results import Results
from readout_kd.batches.store import ImageStore
from readout_kd.errors import UserError
from readout_kd.plan.datasets import DatasetStatus

MAX_MISTAKES = 24
THUMBNAIL = 160


class Mistake(NamedTuple):
    file: str
    label: str
    answer: str
    probability: float
    # In base 64.
    jpeg: str


def confident_mistakes(results: Results, found: Assessment) -> list[Mistake] | None:
    """None where the decoded images aren't on this machine."""
    experiment, wrong = results.experiment, found.answers.where(~found.answers.right)
    entry = next(entry for entry in experiment.datasets if entry.name == found.dataset)
    with suppress(FileNotFoundError, UserError):
        store = ImageStore(DatasetStatus(experiment, entry).store)
        if store.content == results.datasets.descriptions[found.dataset]["content"]:
            top = probabilities(wrong.logits, found.temperature or 1).max(1)
            # With several seeds, each image stands for its surest mistake.
            surest = {wrong.row[index]: index for index in np.argsort(top, kind="stable")}
            return [
                Mistake(
                    store.paths[wrong.row[index]],
                    found.classes[wrong.label[index]],
                    found.classes[wrong.prediction[index]],
                    float(top[index]),
                    _thumbnail(Image.fromarray(store.images[wrong.row[index]])),
                )
                for index in sorted(surest.values(), key=lambda i: -top[i])[:MAX_MISTAKES]
            ]
    return None


def _thumbnail(image: Image.Image) -> str:
    image.thumbnail((THUMBNAIL, THUMBNAIL))
    image.save(jpeg := io.BytesIO(), "JPEG", quality=85)
    return base64.b64encode(jpeg.getvalue()).decode()

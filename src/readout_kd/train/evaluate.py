"""Predictions on plain views, and the scores that come from them."""

from typing import Any

import numpy as np
import torch

from readout_kd.batches.augment import plain_views
from readout_kd.batches.feed import Feed
from readout_kd.batches.splits import Rows
from readout_kd.batches.stream import Arrays
from readout_kd.errors import Diverged
from readout_kd.methods.base import Method
from readout_kd.spec.scores import mean_accuracy


@torch.no_grad()
def predict(method: Method[Any], feed: Feed, rows: Rows) -> Arrays:
    store = feed.store
    size = feed.runtime.evaluation_batch(store.images.shape[1])
    batches = ({"rows": rows[start : start + size]} for start in range(0, len(rows), size))
    method.eval()
    with feed.runtime.eager():
        parts = [method.predict(plain_views(batch["pixels"])) for batch in feed(batches)]
    method.train()
    found = {name: torch.cat([part[name] for part in parts]).cpu().numpy() for name in parts[0]}
    if not np.isfinite(found["logits"]).all():
        raise Diverged("the network's outputs became NaN or infinite")
    return found | {
        "row": rows,
        "domain": store.domain_of_row[rows],
        "label": store.labels[rows],
        "prediction": found["logits"].argmax(1),
    }


def accuracy(predictions: Arrays) -> float:
    return mean_accuracy(predictions["prediction"] == predictions["label"], predictions["domain"])

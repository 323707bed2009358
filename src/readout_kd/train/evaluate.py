"""Predictions on plain views, and the scores that come from them."""

import numpy as np
import torch
import torch.nn.functional as F

from readout_kd.batches.augment import plain_views
from readout_kd.batches.feed import Feed
from readout_kd.batches.splits import Rows
from readout_kd.batches.stream import Arrays
from readout_kd.errors import Diverged
from readout_kd.methods.base import Method
from readout_kd.runtime import Tensors, with_smaller_batches
from readout_kd.spec.scores import mean_accuracy


@torch.no_grad()
def predict(method: Method, feed: Feed, rows: Rows) -> Arrays:
    store = feed.store

    def outputs(size: int) -> list[Tensors]:
        batches = ({"rows": rows[start : start + size]} for start in range(0, len(rows), size))
        return [method.predict(plain_views(batch["pixels"])) for batch in feed(batches)]

    method.eval()
    with feed.runtime.eager():
        parts = with_smaller_batches(outputs, feed.runtime.evaluation_batch(store.images.shape[1]))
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


def cross_entropy(predictions: Arrays) -> float:
    """Each domain counts equally, as in the accuracy."""
    logits, labels = (torch.from_numpy(predictions[name]) for name in ("logits", "label"))
    losses = F.cross_entropy(logits.double(), labels.long(), reduction="none").numpy()
    domains = predictions["domain"]
    return float(np.mean([losses[domains == domain].mean() for domain in np.unique(domains)]))

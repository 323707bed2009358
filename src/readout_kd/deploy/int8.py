"""An ONNX model's matrix products in int8, if it then answers as the float model does."""

import json
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from readout_kd.analysis.metrics import Answers, probabilities
from readout_kd.batches.store import ImageStore
from readout_kd.deploy.onnx_classifier import OnnxClassifier
from readout_kd.spec.model_files import KEY
from readout_kd.util.progress import log

# In points of accuracy.
MAX_LOSS = 1
# Shares of the products that stay in float, from the input on, each tried in turn. Rounding in a
# transformer's first block moves its output more than rounding in all the others together.
FLOAT_SHARES = (1 / 12, 1 / 6, 1 / 3)


class NotWorthIt(Exception):
    """The model stays in float. The message follows "because"."""


def write_int8(
    source: Path, target: Path, store: ImageStore, saved: Mapping[str, Any]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """`saved` are the float model's predictions. Returns the check's figures, and the new ones."""
    products, reference = _weight_products(source), Answers.from_predictions([saved], "val")
    for share in FLOAT_SHARES:
        kept = round(share * len(products))
        _quantize(source, target, products[kept:])
        classifier = OnnxClassifier(target, threads=1)
        found = _predictions(classifier, store, saved, "val")
        answers = Answers.from_predictions([found], "val")
        # A temperature above 1 would make every answer look like a near tie.
        loss = _points_lost(reference, answers, min(1, classifier.about.get("temperature", 1)))
        log.info("In int8 with %d layers in float, it loses %.1f points.", kept, loss)
        if loss < MAX_LOSS:
            break
    else:
        raise NotWorthIt(f"int8 lost {loss:.1f} points on {reference.images:,} validation images")
    if "test_row" in saved:
        found |= _predictions(classifier, store, saved, "test")
    figures = {
        "layers": len(products),
        "float_layers": kept,
        "images": reference.images,
        "accuracy": answers.accuracy.value,
        "float_accuracy": reference.accuracy.value,
        "agreement": 100 * float(np.mean(answers.prediction == reference.prediction)),
    }
    return figures, found


def _weight_products(path: Path) -> list[str]:
    """The names of the nodes that multiply by a weight matrix, in the order in which they run."""
    graph = onnx.load(path).graph
    sizes = {tensor.name: int(np.prod(tensor.dims)) for tensor in graph.initializer}
    nodes = [node for node in graph.node if node.op_type == "MatMul" and node.input[1] in sizes]
    if 2 * sum(sizes[node.input[1]] for node in nodes) < sum(sizes.values()):
        raise NotWorthIt("most of its weights aren't in matrix products, which are all that gain")
    return [node.name for node in nodes]


def _quantize(source: Path, target: Path, nodes: list[str]) -> None:
    # After `onnx_classifier`, which turns the telemetry off.
    from onnxruntime.quantization import quantize_dynamic  # type: ignore[import-untyped]

    model = onnx.load(source)
    (entry,) = (entry for entry in model.metadata_props if entry.key == KEY)
    entry.value = json.dumps(json.loads(entry.value) | {"int8": True})
    logging.disable(logging.WARNING)  # It advises a step that ONNX Runtime takes as it loads.
    try:
        # With all 8 bits of the weights, sums overflow on a CPU that lacks VNNI.
        options = {"per_channel": True, "reduce_range": True, "nodes_to_quantize": nodes}
        quantize_dynamic(model, target, ["MatMul"], **options)
    finally:
        logging.disable(logging.NOTSET)


def _predictions(
    classifier: OnnxClassifier, store: ImageStore, saved: Mapping[str, Any], split: str
) -> dict[str, Any]:
    same = {f"{split}_{name}": saved[f"{split}_{name}"] for name in ("row", "domain", "label")}
    logits = np.concatenate(
        [classifier.logits(store.images[[row]]) for row in same[f"{split}_row"]]
    )
    return same | {f"{split}_logits": logits, f"{split}_prediction": logits.argmax(1)}


def _points_lost(reference: Answers, answers: Answers, temperature: float) -> float:
    """By the labels or, if that is more, by the float model's own probabilities.

    With few images, lucky changes can hide a loss from the labels.
    """
    chances = probabilities(reference.logits, temperature)
    forgone = chances.max(1) - chances[np.arange(len(chances)), answers.prediction]
    by_labels = reference.accuracy.value - answers.accuracy.value
    return max(by_labels, 100 * float(reference.shares @ forgone))

"""A frozen network's run: make its head, score it, and open a teacher again for its students."""

import json
import time
from pathlib import Path

import numpy as np
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from readout_kd.batches.splits import Rows
from readout_kd.batches.store import ImageStore
from readout_kd.batches.stream import Arrays
from readout_kd.errors import UserError
from readout_kd.networks.backbone import Outputs
from readout_kd.networks.creation import create_model
from readout_kd.networks.weights import save_trained
from readout_kd.runs.identity import initial_weights, weights_digest
from readout_kd.runtime import Runtime, with_fallbacks
from readout_kd.spec.frozen import FIRST_HEAD_C
from readout_kd.spec.lineage import lineage
from readout_kd.spec.records import MODEL, PREDICTIONS, RECORD, RunRecord
from readout_kd.spec.settings import RunSpec
from readout_kd.train.evaluate import accuracy
from readout_kd.train.frozen.encoder import Encoder
from readout_kd.train.frozen.heads import Head, make_head, probe
from readout_kd.train.frozen.vectors import Vectors
from readout_kd.train.history import History
from readout_kd.train.run import save_predictions, summary
from readout_kd.train.scores import scored_rows
from readout_kd.util.files import atomic, file_digest
from readout_kd.util.progress import log
from readout_kd.util.provenance import software

# The model's file holds only the head. Under this key it says which network that belongs to.
KEY, FORMAT = "readout_kd_head", 1


def frozen_run(spec: RunSpec, store: ImageStore, folder: Path, inputs: dict[str, str]) -> RunRecord:
    started, rows = time.monotonic(), scored_rows(store, spec)

    def attempt(runtime: Runtime) -> RunRecord:
        vectors = Vectors(spec, store, inputs, runtime)
        head = make_head(vectors)
        found = {split: _predict(head, vectors, own) for split, own in rows.items()}
        scores = {f"{split}_acc": accuracy(own) for split, own in found.items()}
        # Its weights never change, so their average and their last state are these too.
        scores |= {f"steady_{name}": own for name, own in scores.items() if name != "oracle_acc"}
        if found.pop("oracle", None):
            scores["oracle_val_acc"] = scores.pop("oracle_acc")
            scores["oracle_test_acc"] = scores["test_acc"]
        save_predictions(found, History(), folder / PREDICTIONS)
        if spec.role == "teacher":
            _save_head(head, spec, store.classes, inputs["weights"], folder / MODEL)
        else:
            _save_student(head, spec, store, folder / MODEL)
        log.info(summary(spec, scores), scores)
        return RunRecord(
            settings=spec,
            inputs=inputs,
            files={name: file_digest(folder / name) for name in (PREDICTIONS, MODEL)},
            seconds=round(time.monotonic() - started, 2),
            environment=runtime.describe() | software("torch", "timm", "numpy"),
            **scores,  # type: ignore[arg-type]
        )

    record = with_fallbacks(attempt, Runtime.detect(spec, steps=1))
    record.write(folder / RECORD)
    return record


def first_head(spec: RunSpec, store: ImageStore, inputs: dict[str, str], runtime: Runtime) -> Head:
    """Fitted before fine-tuning, so that a random head's gradients don't undo the pretraining."""
    return probe(Vectors(spec, store, inputs, runtime), (FIRST_HEAD_C,))


class FrozenTeacher(nn.Module):
    """It answers as a fine-tuned teacher's `Network` does."""

    def __init__(self, teacher: RunRecord, head_file: Path, runtime: Runtime) -> None:
        super().__init__()
        spec = teacher.settings
        if weights_digest(spec) != teacher.inputs["weights"]:
            raise UserError(f"The weights of {spec.model} have changed or gone. Run again.")
        self.encoder = Encoder(spec, runtime)
        self.head = Head(**{n: t.to(runtime.device) for n, t in load_file(head_file).items()})
        self.feature_size = self.encoder.network.feature_size
        self.tap_maps = self.encoder.network.tap_maps

    def forward(self, images: Tensor) -> Outputs:
        outputs: Outputs = self.encoder(images)
        return outputs._replace(logits=self.head(outputs.logits))


def _predict(head: Head, vectors: Vectors, rows: Rows) -> Arrays:
    store, logits = vectors.store, head(vectors.of(rows)).numpy()
    if not np.isfinite(logits).all():
        raise UserError(f"The outputs of {vectors.spec.model} are NaN or infinite.")
    return {
        "logits": logits,
        "row": rows,
        "domain": store.domain_of_row[rows],
        "label": store.labels[rows],
        "prediction": logits.argmax(1),
    }


def _save_student(head: Head, spec: RunSpec, store: ImageStore, path: Path) -> None:
    model = create_model(spec.model, len(store.classes), spec.input_size, initial_weights(spec))
    head.put_into(model)
    trained_on = lineage(spec, store.sources(spec.fold))
    save_trained(model, spec, store.classes, path, trained_on, store.value_ranges(spec.fold))


def _save_head(head: Head, spec: RunSpec, classes: list[str], weights: str, path: Path) -> None:
    """Students know their teacher by this file's digest, so it covers all that the outputs need."""
    about = {
        "format": FORMAT,
        "algorithm": spec.method,
        "model": spec.model,
        "weights": weights,
        "image_size": spec.input_size,
        "precision": spec.train.precision,
        "classes": classes,
    }
    tensors = {name: tensor.contiguous() for name, tensor in head._asdict().items()}
    with atomic(path) as draft:
        save_file(tensors, draft, {KEY: json.dumps(about)})

"""The linear head of each kind of frozen teacher. None of them sees the held-out domain."""

from functools import partial
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from readout_kd.batches.splits import Rows
from readout_kd.networks.clip import class_embeddings
from readout_kd.runs.identity import initial_weights
from readout_kd.spec.classifiers import matching_outputs, output_names
from readout_kd.spec.clip_models import class_texts
from readout_kd.spec.frozen import ClassifierOptions, ProbeOptions, ZeroShotOptions
from readout_kd.train.frozen.vectors import Vectors
from readout_kd.util.files import digest
from readout_kd.util.progress import log

MAX_ITERATIONS = 500


class Head(NamedTuple):
    weight: Tensor
    bias: Tensor

    def __call__(self, vectors: Tensor) -> Tensor:
        return F.linear(vectors, self.weight, self.bias)


class Examples(NamedTuple):
    vectors: Tensor
    labels: Tensor
    # They sum to 1, and each domain has an equal part, as it has in a batch of fine-tuning.
    shares: Tensor

    def loss(self, head: Head) -> Tensor:
        return F.cross_entropy(head(self.vectors), self.labels, reduction="none") @ self.shares


def make_head(vectors: Vectors) -> Head:
    spec, classes = vectors.spec, vectors.store.classes
    match spec.options:
        case ProbeOptions(c):
            return _probe(vectors, c)
        case ZeroShotOptions() as options:
            texts = class_texts(options, classes)
            embed = partial(class_embeddings, spec.model, texts)
            return Head(vectors.kept(f"texts-{digest(texts)}", embed), torch.zeros(len(classes)))
    weights = initial_weights(spec)
    assert weights is not None and isinstance(spec.options, ClassifierOptions)
    chosen = torch.tensor(matching_outputs(weights, spec.options.classes, classes))
    outputs = len(output_names(weights, spec.options.classes))
    if outputs > len(classes):
        log.info("Using %d of the classifier's %d outputs.", len(classes), outputs)
    return Head(F.one_hot(chosen, outputs).float(), torch.zeros(len(classes)))


def _probe(vectors: Vectors, strengths: tuple[float, ...]) -> Head:
    """Chosen by validation loss, since a student learns from the probabilities."""
    store, fold = vectors.store, vectors.spec.fold
    train = _examples(vectors, store.source_rows(fold, "train"))
    validation = _examples(vectors, store.source_rows(fold, "validation"))
    heads = {c: logistic_regression(train, len(store.classes), c) for c in sorted(strengths)}
    best = min(heads, key=lambda c: float(validation.loss(heads[c])))
    log.info("Source validation chose c = %g.", best)
    return Head(*(tensor.float().cpu() for tensor in heads[best]))


def _examples(vectors: Vectors, by_domain: list[Rows]) -> Examples:
    rows, device = np.concatenate(by_domain), vectors.runtime.device
    shares = np.concatenate([np.ones(len(own)) / len(own) for own in by_domain if len(own)])
    return Examples(
        vectors.of(rows).to(device, torch.float64),
        torch.from_numpy(vectors.store.labels[rows]).to(device, torch.int64),
        torch.from_numpy(shares / shares.sum()).to(device),
    )


def logistic_regression(train: Examples, classes: int, c: float) -> Head:
    """Minimises ½‖weight‖² + c × the sum of the images' losses, which is scikit-learn's form."""
    # The bias has no penalty, so centring leaves the solution as it is, and finds it sooner.
    centre = train.shares @ train.vectors
    centred = train._replace(vectors=train.vectors - centre)
    weight = centre.new_zeros(classes, len(centre), requires_grad=True)
    bias = centre.new_zeros(classes, requires_grad=True)
    optimizer = torch.optim.LBFGS(
        [weight, bias], max_iter=MAX_ITERATIONS, history_size=20, line_search_fn="strong_wolfe"
    )

    def objective() -> Tensor:
        optimizer.zero_grad()
        penalty = weight.square().sum() / (2 * c * len(train.labels))
        (total := centred.loss(Head(weight, bias)) + penalty).backward()
        return total.detach()

    optimizer.step(objective)
    return Head(weight.detach(), (bias - weight @ centre).detach())

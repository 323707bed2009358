"""The linear head of each kind of frozen network. None of them sees the held-out domain."""

from functools import partial
from typing import Any, NamedTuple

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
        return F.linear(vectors, self.weight.to(vectors), self.bias.to(vectors))

    @torch.no_grad()
    def put_into(self, model: Any) -> None:
        """As the classifier of a timm model. A distilled model has two."""
        found = model.get_classifier()
        for layer in found if isinstance(found, tuple) else [found]:
            layer.weight.copy_(self.weight.reshape(layer.weight.shape))
            layer.bias.copy_(self.bias)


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
            return probe(vectors, c)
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


def probe(vectors: Vectors, strengths: tuple[float, ...]) -> Head:
    """Chosen by validation loss, since a student learns from the probabilities."""
    store, fold, train = vectors.store, vectors.spec.fold, vectors.spec.train
    rows = np.concatenate(store.source_rows(fold, "train"))
    rows = store.sample(rows, train.probe_images, by_class=train.balance_classes)

    def fitted(c: float) -> Tensor:
        examples = _examples(vectors, rows)
        # So that `c` means the same whatever the length of the features.
        length = examples.vectors.norm(dim=1).mean()
        scaled = examples._replace(vectors=examples.vectors / length)
        weight, bias = logistic_regression(scaled, len(store.classes), c)
        return torch.column_stack([weight / length, bias]).float().cpu()

    heads = {}
    for c in sorted(strengths):
        name = f"head-{digest([rows.tolist(), c, train.balance_classes])}"
        stored = vectors.kept(name, partial(fitted, c))
        heads[c] = Head(stored[:, :-1], stored[:, -1])
    if len(heads) == 1:
        return heads[strengths[0]]
    validation = _examples(vectors, store.validation_rows(fold, train.max_scored))
    best = min(heads, key=lambda c: float(validation.loss(heads[c])))
    log.info("Source validation chose c = %g.", best)
    return heads[best]


def _examples(vectors: Vectors, rows: Rows) -> Examples:
    store, device = vectors.store, vectors.runtime.device
    labels, domains = store.labels[rows], store.domain_of_row[rows]
    shares = 1 / np.bincount(domains)[domains]
    if vectors.spec.train.balance_classes:
        shares /= np.bincount(labels, shares)[labels]
    return Examples(
        vectors.of(rows).to(device, torch.float64),
        torch.from_numpy(labels).to(device, torch.int64),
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

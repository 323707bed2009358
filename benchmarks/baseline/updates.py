"""The eight algorithms and live-teacher distillation, with no tuning: eager, unfolded, NCHW."""

import copy
from collections.abc import Callable
from itertools import combinations, cycle
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from readout_kd.networks.creation import create_model

Batches = list[tuple[Tensor, Tensor]]
Update = Callable[[Batches], float]

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
LR = 5e-5


def plain_model(name: str, classes: int, size: int, weights: Path | None = None) -> Any:
    torch.backends.cudnn.deterministic = True
    return training_mode(create_model(name, classes, size, weights).to(DEVICE))


def training_mode(model: nn.Module) -> nn.Module:
    for module in model.train().modules():
        if isinstance(module, nn.BatchNorm2d):
            module.eval()
    return model


def plain_update(
    name: str, model: Any, domains: int, bf16: bool = False, teacher: Any = None
) -> Update:
    if name == "mldg":
        return _mldg(model)
    if name in ("dann", "cdann"):
        return _adversarial(model, domains, conditional=name == "cdann")
    optimizer = torch.optim.Adam(model.parameters(), LR)
    shares = torch.ones(domains, device=DEVICE)

    def erm(batches: Batches) -> Tensor:
        images, labels = _joined(batches)
        return F.cross_entropy(model(images), labels)

    def kd(batches: Batches) -> Tensor:
        images, labels = _joined(batches)
        with torch.no_grad():
            targets = (teacher(images) / 3).softmax(1)
        logits = model(images)
        kl = F.kl_div((logits / 3).log_softmax(1), targets, reduction="batchmean")
        return (F.cross_entropy(logits, labels) + 9 * kl) / 2

    def groupdro(batches: Batches) -> Tensor:
        losses = torch.stack([F.cross_entropy(model(x), y) for x, y in batches])
        shares.mul_((0.01 * losses.detach()).exp()).div_(shares.sum())
        return (losses * shares).mean()

    def mixup(batches: Batches) -> Tensor:
        losses = []
        for (x, y), (other_x, other_y) in _pairs(batches):
            share = np.random.beta(0.2, 0.2)
            logits = model(share * x + (1 - share) * other_x)
            losses.append(
                share * F.cross_entropy(logits, y) + (1 - share) * F.cross_entropy(logits, other_y)
            )
        return torch.stack(losses).mean()

    def aligned(batches: Batches) -> Tensor:
        features = [_features(model, x) for x, _ in batches]
        logits = model.get_classifier()(torch.cat(features))
        distance = _coral if name == "coral" else _mmd
        penalty = torch.stack([distance(*pair) for pair in combinations(features, 2)]).mean()
        return F.cross_entropy(logits, _joined(batches)[1]) + penalty

    loss_of = {"erm": erm, "kd": kd, "groupdro": groupdro, "mixup": mixup}.get(name, aligned)

    def update(batches: Batches) -> float:
        with torch.autocast(DEVICE.type, torch.bfloat16, enabled=bf16):
            loss = loss_of(batches)
        return _step(optimizer, loss)

    return update


def _step(optimizer: torch.optim.Optimizer, loss: Tensor) -> float:
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    return loss.item()


def _joined(batches: Batches) -> tuple[Tensor, Tensor]:
    return torch.cat([x for x, _ in batches]), torch.cat([y for _, y in batches])


def _pairs(batches: Batches) -> list[Any]:
    shuffled = [batches[index] for index in np.random.permutation(len(batches))]
    return list(zip(shuffled, shuffled[1:] + shuffled[:1], strict=True))


def _features(model: Any, images: Tensor) -> Tensor:
    return model.forward_head(model.forward_features(images), pre_logits=True)


def _coral(a: Tensor, b: Tensor) -> Tensor:
    return F.mse_loss(a.mean(0), b.mean(0)) + F.mse_loss(a.T.cov(), b.T.cov())


def _mmd(a: Tensor, b: Tensor) -> Tensor:
    def kernel(x: Tensor, y: Tensor) -> Tensor:
        squared = (x.square().sum(1)[:, None] + y.square().sum(1) - 2 * x @ y.T).clamp_min(1e-30)
        return torch.stack(
            [(-(10.0**power) * squared).exp().mean() for power in range(-3, 4)]
        ).sum()

    return kernel(a, a) + kernel(b, b) - 2 * kernel(a, b)


def _mldg(model: nn.Module) -> Update:
    optimizer = torch.optim.Adam(model.parameters(), LR)

    def update(batches: Batches) -> float:
        for parameter in model.parameters():
            parameter.grad = torch.zeros_like(parameter)
        for (x, y), (other_x, other_y) in _pairs(batches):
            ahead = copy.deepcopy(model)
            loss = _step(torch.optim.Adam(ahead.parameters(), LR), F.cross_entropy(ahead(x), y))
            F.cross_entropy(ahead(other_x), other_y).backward()  # Adds to the first gradient.
            for parameter, moved in zip(model.parameters(), ahead.parameters(), strict=True):
                parameter.grad += moved.grad / len(batches)
        optimizer.step()
        return loss

    return update


def _adversarial(model: Any, domains: int, conditional: bool) -> Update:
    width, classes = model.head_hidden_size, model.num_classes
    layers = [
        nn.Linear(width, 256),
        nn.ReLU(),
        nn.Linear(256, 256),
        nn.ReLU(),
        nn.Linear(256, domains),
    ]
    judge, embedding = nn.Sequential(*layers).to(DEVICE), nn.Embedding(classes, width).to(DEVICE)
    own = torch.optim.Adam(model.parameters(), LR, (0.5, 0.9))
    adversary = torch.optim.Adam([*judge.parameters(), *embedding.parameters()], LR, (0.5, 0.9))
    turns = cycle([own, adversary])

    def update(batches: Batches) -> float:
        images, labels = _joined(batches)
        features = _features(model, images)
        origin = torch.arange(domains, device=DEVICE).repeat_interleave(len(labels) // domains)
        if conditional:
            losses = F.cross_entropy(judge(features + embedding(labels)), origin, reduction="none")
            domain_loss = (losses / (labels.bincount()[labels] * classes)).sum()
        else:
            domain_loss = F.cross_entropy(judge(features), origin)
        if next(turns) is adversary:
            return _step(adversary, domain_loss)
        return _step(own, F.cross_entropy(model.get_classifier()(features), labels) - domain_loss)

    return update

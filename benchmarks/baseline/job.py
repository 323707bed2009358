"""A whole run: ImageFolder, Pillow transforms, DataLoader workers, and DomainBed's evaluation."""

import time
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, RandomSampler, Subset
from torchvision import transforms as T
from torchvision.datasets import ImageFolder

from benchmarks.baseline.updates import DEVICE, Batches, plain_model, plain_update, training_mode
from readout_kd.batches.splits import split_domain
from readout_kd.spec.settings import RunSpec

EVALUATION_BATCH = 64


def domain_parts(data: Path, spec: RunSpec) -> dict[str, dict[str, Any]]:
    """Each domain's `train` and `validation` parts. Source domains are augmented in both."""
    size = spec.image_size
    finish = [T.ToTensor(), T.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])]
    plain = T.Compose([T.Resize((size, size)), *finish])
    crop, jitter = T.RandomResizedCrop(size, (0.7, 1)), T.ColorJitter(0.3, 0.3, 0.3, 0.3)
    augmented = T.Compose([crop, T.RandomHorizontalFlip(), jitter, T.RandomGrayscale(), *finish])
    parts = {}
    for index, domain in enumerate(sorted(filter(Path.is_dir, data.iterdir()))):
        images = ImageFolder(domain, plain if domain.name == spec.fold.held_out else augmented)
        rows = split_domain(len(images), spec.fold.seed, index)
        parts[domain.name] = {p: Subset(images, rows[p].tolist()) for p in ("train", "validation")}
    return parts


def training_batches(parts: dict[str, Any], spec: RunSpec, workers: int) -> Iterator[Batches]:
    batch = spec.train.batch_per_domain
    sources = [own["train"] for name, own in parts.items() if name != spec.fold.held_out]
    loaders = [
        DataLoader(
            part,
            batch,
            sampler=RandomSampler(part, True, batch * spec.train.steps),
            **_forked(workers),
        )
        for part in sources
    ]
    for batches in zip(*loaders, strict=True):
        yield [(x.to(DEVICE), y.to(DEVICE)) for x, y in batches]


def plain_run(
    data: Path, spec: RunSpec, weights: Path | None, workers: int, every_split: bool
) -> tuple[float, list[float]]:
    """Held-out accuracy at the best source validation, and the time at each evaluation's end.

    DomainBed scores `every_split` of every domain each time. Without that the result is the same.
    """
    torch.manual_seed(spec.fold.seed)
    np.random.seed(spec.fold.seed)
    parts, held_out = domain_parts(data, spec), spec.fold.held_out
    classes = len(parts[held_out]["train"].dataset.classes)
    loaders = {
        (domain, name): DataLoader(
            part,
            EVALUATION_BATCH,
            **_forked(workers),
            persistent_workers=workers > 0,
            generator=torch.Generator(),
        )
        for domain, own in parts.items()
        for name, part in own.items()
        if every_split or (name == "train") == (domain == held_out)
    }
    # As in DomainBed, workers are forked before there is a model, and load ahead between uses.
    ready = {key: iter(loader) for key, loader in loaders.items()}
    stream = training_batches(parts, spec, workers)
    if workers:
        stream = chain([next(stream)], stream)
    model = plain_model(spec.model, classes, spec.image_size, weights)
    update = plain_update(spec.method, model, len(parts) - 1)
    best, times = (-1.0, 0.0), []
    for step, batches in enumerate(stream):
        update(batches)
        last = step == spec.train.steps - 1
        if last or (step % spec.train.eval_every == 0 and (every_split or step > 0)):
            scores = {key: _accuracy(model.eval(), ahead) for key, ahead in ready.items()}
            ready = {} if last else {key: iter(loader) for key, loader in loaders.items()}
            training_mode(model)
            validation = np.mean([scores[d, "validation"] for d in parts if d != held_out])
            if validation > best[0]:
                best = float(validation), scores[held_out, "train"]
            times.append(time.monotonic())
    return best[1], times


@torch.no_grad()
def _accuracy(model: Any, batches: Iterator[Any]) -> float:
    right = torch.cat([model(x.to(DEVICE)).argmax(1).cpu() == y for x, y in batches])
    return 100 * right.sum().item() / len(right)


def _forked(workers: int) -> dict[str, Any]:
    """Any other way of starting would charge the baseline an import of torch for each worker."""
    return {"num_workers": workers, "multiprocessing_context": "fork" if workers else None}

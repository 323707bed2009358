"""ERM, beside as many unlabelled images, which take the teacher's answers as their labels."""

from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F

from readout_kd.batches.augment import plain_views, training_images
from readout_kd.batches.views import draw_augmentation
from readout_kd.datasets.unlabelled import read_unlabelled
from readout_kd.methods.base import Batch, Draws, Loss, Method, bounded

PREFIX = "unlabelled_"


class PseudoLabel(Method):
    title = "Pseudo-labels"
    from_teacher = ("network",)
    step_cost = 2.0
    replayable = True

    class Options:
        # A folder.
        images: str = ""
        max_images: int = bounded(1000, ge=1, le=20_000)
        weight: float = bounded(1.0, gt=0)

    options: Options

    def setup(self) -> None:
        super().setup()
        train, runtime, size = self.task.train, self.task.runtime, self.network.image_size
        pixels, sizes = read_unlabelled(self.options, size)
        step = runtime.evaluation_batch(size)
        parts = (runtime.upload(pixels[i : i + step]) for i in range(0, len(pixels), step))
        with runtime.eager():
            answers = [self.task.teacher(plain_views(part)).logits.argmax(1) for part in parts]
        labels = torch.cat(answers).cpu().numpy()
        augment = replace(train.augment.at(train.steps - 1), mix=0)

        # A function, so that the images are no part of the state that is saved.
        def draw_unlabelled(rng: np.random.Generator) -> Draws:
            rows = rng.integers(len(pixels), size=self.task.domains * train.batch_per_domain)
            views = draw_augmentation(rng, sizes[rows], augment)
            return views | {"pixels": pixels[rows], "labels": labels[rows]}

        self.draw_unlabelled = draw_unlabelled

    def draw(self, rng: np.random.Generator) -> Draws:
        return {PREFIX + name: values for name, values in self.draw_unlabelled(rng).items()}

    def loss(self, batch: Batch) -> Loss:
        drawn = {k.removeprefix(PREFIX): v for k, v in batch.extras.items() if k.startswith(PREFIX)}
        known, guessed = self.network(torch.cat([batch.images, training_images(drawn)]))[0].chunk(2)
        return {
            "labelled": F.cross_entropy(known, batch.targets),
            "unlabelled": self.options.weight * F.cross_entropy(guessed, drawn["labels"]),
        }

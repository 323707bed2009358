"""The recipe, as an ordinary config. `docs/fit.md` gives the reason for each setting."""

import math
from dataclasses import dataclass
from typing import Any

from readout_kd.spec.frozen import FIRST_HEAD_C, LINEAR_PROBE
from readout_kd.spec.settings import VALIDATION_SHARE

STUDENT, TEACHER = "vit_small_patch14_dinov2.lvd142m", "vit_base_patch14_dinov2.lvd142m"
# Labels the unlabelled images.
LABELLER = "hf-hub:timm/ViT-B-16-SigLIP"
IMAGE_SIZE = 168
# The embedding and four of the twelve blocks.
FREEZE_EARLY = 0.36
AUGMENT = {"min_crop_area": 0.5, "jitter": 0.1}
# Where held-out domains give the scores, validation only checks the export.
SMALL_SHARE, ENOUGH_TO_CHECK, ENOUGH_TO_SCORE = 0.1, 200, 1000


@dataclass(frozen=True)
class Data:
    # Its entry in `datasets`.
    entry: dict[str, Any]
    # By domain: the images that aren't in a validation or test split, and all of them.
    trainable: dict[str, int]
    sizes: dict[str, int]
    classes: int
    # The images in its own validation and test splits.
    validation: int = 0
    test: int = 0
    unlabelled: str | None = None
    unlabelled_images: int = 0

    @property
    def sources(self) -> list[str]:
        return [domain for domain, images in self.trainable.items() if images]

    @property
    def domains_to_hold_out(self) -> list[str]:
        return [domain for domain in self.sizes if self.sources != [domain]]

    @property
    def validation_share(self) -> float:
        only_checks = self.domains_to_hold_out and not self.test
        most, enough = (
            (SMALL_SHARE, ENOUGH_TO_CHECK) if only_checks else (VALIDATION_SHARE, ENOUGH_TO_SCORE)
        )
        return float(f"{min(most, enough / sum(self.trainable.values())):.2g}")


@dataclass(frozen=True)
class Recipe:
    data: Data
    held_out: tuple[str, ...]
    # How many augmented images a fold's student trains on. Every other amount follows this.
    views: int
    distils: bool = False

    @property
    def batch_per_domain(self) -> int:
        return max(2, round(min(96, max(16, self.views / 200)) / self._fold_sources))

    @property
    def steps(self) -> int:
        return max(1, self.views // (self.batch_per_domain * self._fold_sources))

    @property
    def probe_images(self) -> int:
        """With many classes, an image does more for the head than a view does for fine-tuning."""
        classes, images = self.data.classes, sum(self.data.trainable.values())
        affordable = max(2 * classes, round(self.views * min(4, max(0.6, classes / 15))))
        return images if images <= 2 * self.views else min(images, affordable)

    @property
    def max_scored(self) -> int:
        """With one run to score, more can be spent on it."""
        return max(200, self.views // 5) if self.held_out else max(300, self.views)

    @property
    def labeller_images(self) -> int:
        """For its head, and for each of its scores. It is seven times as slow as the student."""
        return max(2 * self.data.classes, 100, self.views // 8)

    @property
    def unlabelled_images(self) -> int:
        return min(self.data.unlabelled_images, 20_000, max(300, self.views // 4))

    def config(self, seed: int, threads: int) -> dict[str, Any]:
        # A longer run moves further from the pretrained weights, so its steps are smaller.
        lr = float(f"{1e-5 * min(1.5, math.sqrt(120 / self.steps)):.2g}")
        probe = {"method": LINEAR_PROBE, "c": FIRST_HEAD_C}
        methods: list[dict[str, Any]] = [{"method": "erm", "label": "fine-tuned"}]
        teachers: dict[str, Any] = {}
        if self.data.unlabelled:
            images = {"images": self.data.unlabelled, "max_images": self.unlabelled_images}
            methods.append({"method": "pseudo_label", **images})
            few = dict.fromkeys(("probe_images", "max_scored"), self.labeller_images)
            teachers = {"teachers": [{"model": LABELLER, "algorithms": [probe | few]}]}
        elif self.distils:
            methods.append({"method": "kd", "label": "distilled"})
            teacher = {"model": TEACHER, "label": "DINOv2-B", "algorithms": ["erm"], "lr": lr / 2}
            teachers = {"teachers": [teacher]}
        return {
            "name": "fit",
            "datasets": [self.data.entry | {"validation_share": self.data.validation_share}],
            **({"held_out": list(self.held_out)} if self.held_out else {}),
            "seeds": [seed],
            "image_size": IMAGE_SIZE,
            "student": STUDENT,
            "methods": [*methods, probe | {"label": "frozen"}],
            **teachers,
            "train": {
                "steps": self.steps,
                "eval_every": self.steps,
                "batch_per_domain": self.batch_per_domain,
                "balance_classes": True,
                "probe_images": self.probe_images,
                "max_scored": self.max_scored,
                "lr": lr,
                "head_lr": 1e-4,
                "freeze_early": FREEZE_EARLY,
                "warm_up": 0.1,
                "average": 0.5,
                "augment": dict(AUGMENT),
            },
            "final": "best",
            "int8": True,
            "resources": {"threads": threads},
        }

    @property
    def _fold_sources(self) -> int:
        return max(1, len(self.data.sources) - any(d in self.data.sources for d in self.held_out))

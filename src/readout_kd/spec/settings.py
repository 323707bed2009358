"""Everything that defines one training run. The defaults are the paper's protocol."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

from readout_kd.spec.declarations import Part
from readout_kd.spec.entries import entry_of
from readout_kd.spec.options import Strict, bounded

PRETRAINED = "pretrained"
RANDOM = "random"
# DomainBed's.
VALIDATION_SHARE = 0.2


@dataclass(frozen=True)
class Augmentation(Strict):
    min_crop_area: float = bounded(0.7, gt=0, le=1)
    flip: bool = True
    jitter: float = bounded(0.3, ge=0, le=0.5)
    greyscale: float = bounded(0.1, ge=0, le=1)
    # In degrees, either way.
    rotate: float = bounded(0.0, ge=0, le=180)
    # The shares of images that get an effect, and that are blended with another.
    effects: float = bounded(0.0, ge=0, le=1)
    mix: float = bounded(0.0, ge=0, le=1)
    # Steps over which those three and the crop grow from the paper's to the above.
    ramp: int = bounded(0, ge=0)

    def at(self, step: int) -> Self:
        if step >= self.ramp:
            return self
        share, start = (step + 1) / self.ramp, Augmentation().min_crop_area
        return replace(
            self,
            min_crop_area=max(self.min_crop_area, start + share * (self.min_crop_area - start)),
            rotate=share * self.rotate,
            effects=share * self.effects,
            mix=share * self.mix,
        )


@dataclass(frozen=True)
class Training(Strict):
    steps: int = bounded(5001, ge=1, le=1_000_000)
    # CORAL's covariance and the adjustment's deviation need two images.
    batch_per_domain: int = bounded(32, ge=2, le=4096)
    lr: float = bounded(5e-5, gt=0)
    # None follows `lr`.
    head_lr: float | None = bounded(None, gt=0)
    schedule: Literal["constant", "cosine"] = "constant"
    # Shares of `steps`: over which the rates rise, and that the weights' moving average spans.
    warm_up: float = bounded(0.0, ge=0, le=1)
    average: float = bounded(0.0, ge=0, le=1)
    weight_decay: float = bounded(0.0, ge=0)
    dropout: float = bounded(0.0, ge=0, lt=1)
    eval_every: int = bounded(300, ge=1)
    freeze_bn: bool = True
    precision: Literal["auto", "fp32"] = "auto"
    augment: Augmentation = Augmentation()
    balance_classes: bool = False
    # The share of the network's layers, from the input on, that keep their first weights.
    freeze_early: float = bounded(0.0, ge=0, lt=1)
    # The head is first fitted to the frozen network's features of at most this many images.
    probe_images: int | None = bounded(None, ge=2)
    # The most images that a score is taken on.
    max_scored: int | None = bounded(None, ge=1)


@dataclass(frozen=True)
class Fold:
    dataset: str
    # None where no domain is held out: for a final model, or a dataset with one domain.
    held_out: str | None
    seed: int
    # The domains to train on. None means all but the held-out one.
    sources: tuple[str, ...] | None = None
    # Of each domain that has no validation split of its own.
    validation_share: float = VALIDATION_SHARE

    def __post_init__(self) -> None:
        if self.sources is not None:  # JSON gives a list, which can't be hashed.
            object.__setattr__(self, "sources", tuple(self.sources))

    def source_domains(self, domains: Iterable[str]) -> list[str]:
        """Those of the dataset's `domains` that this fold trains on."""
        chosen = [name for name in domains if self.sources is None or name in self.sources]
        return [name for name in chosen if name != self.held_out]


@dataclass(frozen=True)
class StreamSpec:
    """Two runs with equal specs see the same batches."""

    fold: Fold
    part: Part
    steps: int
    batch_per_domain: int
    augment: Augmentation
    balance_classes: bool = False

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Self:
        nested: dict[str, Any] = {
            "fold": Fold(**stored["fold"]),
            "augment": Augmentation(**stored["augment"]),
        }
        return cls(**stored | nested)


def input_size(image_size: int, max_size: int | None) -> int:
    """The size of the views that a network sees."""
    return min(image_size, max_size or image_size)


@dataclass(frozen=True)
class RunSpec:
    fold: Fold
    role: Literal["teacher", "student"]
    label: str
    method: str
    options: Strict
    model: str
    # PRETRAINED, RANDOM or a file's path.
    weights: str
    image_size: int
    train: Training
    # The label of the teacher that this run is a candidate for, or learns from.
    teacher: str | None = None
    trial: int = 0
    # Larger views are shrunk to this before the network sees them.
    max_size: int | None = None

    @property
    def input_size(self) -> int:
        return input_size(self.image_size, self.max_size)

    @property
    def name(self) -> str:
        return f"{self.label}.trial{self.trial}" if self.trial else self.label

    @property
    def stream(self) -> StreamSpec:
        train, part = self.train, entry_of(self.method).part
        batches = (train.steps, train.batch_per_domain, train.augment, train.balance_classes)
        return StreamSpec(self.fold, part, *batches)

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Self:
        """Settings that were added after the run was stored take their defaults."""
        train = stored["train"]
        nested: dict[str, Any] = {
            "fold": Fold(**stored["fold"]),
            "options": entry_of(stored["method"]).options(**stored["options"]),
            "train": Training(**train | {"augment": Augmentation(**train["augment"])}),
        }
        return cls(**stored | nested)

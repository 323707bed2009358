"""Every algorithm and student method: its settings, its needs and where its code is.

This is apart from `methods/` so that a config can be checked without importing torch.
"""

from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal


def bounded(default: Any, **limits: float) -> Any:
    """A dataclass field with limits (`gt`, `ge`, `lt`, `le`) that the config enforces."""
    return field(default=default, metadata=limits)


@dataclass(frozen=True)
class Strict:
    __pydantic_config__: ClassVar[dict[str, Any]] = {"extra": "forbid", "allow_inf_nan": False}


@dataclass(frozen=True)
class NoOptions(Strict):
    pass


@dataclass(frozen=True)
class GroupDROOptions(Strict):
    eta: float = bounded(0.01, ge=0)


@dataclass(frozen=True)
class MixupOptions(Strict):
    alpha: float = bounded(0.2, gt=0)


@dataclass(frozen=True)
class MLDGOptions(Strict):
    beta: float = bounded(1.0, ge=0)


@dataclass(frozen=True)
class AlignmentOptions(Strict):
    gamma: float = bounded(1.0, ge=0)


@dataclass(frozen=True)
class AdversaryOptions(Strict):
    adversary_weight: float = bounded(1.0, ge=0)
    beta1: float = bounded(0.5, ge=0, lt=1)
    discriminator_steps: int = bounded(1, ge=1)
    discriminator_width: int = bounded(256, ge=1)
    discriminator_depth: int = bounded(3, ge=2)
    discriminator_dropout: float = bounded(0.0, ge=0, lt=1)
    # None follows the network's setting.
    discriminator_lr: float | None = bounded(None, gt=0)
    discriminator_weight_decay: float | None = bounded(None, ge=0)


@dataclass(frozen=True)
class DistillationOptions(Strict):
    temperature: float = bounded(3.0, gt=0)
    scale_kl: bool = True
    temper_ce: bool = False
    feature_weight: float = bounded(0.0, ge=0)


@dataclass(frozen=True)
class KDOptions(DistillationOptions):
    weight: float = bounded(0.5, ge=0, le=1)


@dataclass(frozen=True)
class ConstantOptions(DistillationOptions):
    mu: float = 0.5


@dataclass(frozen=True)
class ForecastOptions(DistillationOptions):
    student_steps: int = bounded(50, ge=1)
    forecaster_steps: int = bounded(50, ge=1)
    readout_lr: float = bounded(1e-3, gt=0)
    forecaster_lr: float = bounded(1e-3, gt=0)
    stages: tuple[int, ...] = (1, 2, 3, 4)
    count_forecaster_steps: bool = False

    def __post_init__(self) -> None:
        if not self.stages or not set(self.stages) <= {1, 2, 3, 4}:
            raise ValueError("`stages` must list some of 1, 2, 3 and 4")
        object.__setattr__(self, "stages", tuple(sorted(set(self.stages))))


@dataclass(frozen=True)
class AdjustedOptions(ForecastOptions):
    mu: float = 0.5
    sigma: float = bounded(0.1, ge=0)


# Parts of a source domain: 80% `train`, which divides into 72% `student` and 8% `forecaster`.
Part = Literal["train", "student", "forecaster", "validation"]


@dataclass(frozen=True)
class Entry:
    title: str
    # "module:Class" under `readout_kd.methods`, or "file.py:Class".
    code: str
    options: type[Strict] = NoOptions
    min_sources: int = 1
    distils: bool = False
    part: Part = "train"
    # Whether an update may be recorded once and replayed, without running its Python again.
    replayable: bool = True
    # The work of one step, as a multiple of ERM's.
    cost: float = 1.0


def _distiller(title: str, code: str, options: type[Strict], part: Part = "student") -> Entry:
    cost = 1.4 if issubclass(options, ForecastOptions) else 1.0
    return Entry(title, code, options, distils=True, part=part, cost=cost)


ALGORITHMS = {
    "erm": Entry("ERM", "erm:ERM"),
    "groupdro": Entry("GroupDRO", "groupdro:GroupDRO", GroupDROOptions),
    "mixup": Entry("Mixup", "mixup:Mixup", MixupOptions, min_sources=2),
    "mldg": Entry("MLDG", "mldg:MLDG", MLDGOptions, min_sources=2, cost=2.0),
    "coral": Entry("CORAL", "coral:CORAL", AlignmentOptions, min_sources=2),
    "mmd": Entry("MMD", "mmd:MMD", AlignmentOptions, min_sources=2),
    "dann": Entry("DANN", "dann:DANN", AdversaryOptions, min_sources=2),
    "cdann": Entry("CDANN", "cdann:CDANN", AdversaryOptions, min_sources=2),
}

# Has no code of its own: it runs whichever algorithm selection chose for the teacher.
BEST_DG = "best_dg"

METHODS = {
    **ALGORITHMS,
    BEST_DG: Entry("Best DG", "", cost=max(entry.cost for entry in ALGORITHMS.values())),
    "kd": _distiller("KD", "kd:KD", KDOptions, part="train"),
    "kd_f": _distiller("KD+F", "kd_f:ForecastKD", ForecastOptions),
    "kd_f_adj": _distiller("KD+F+ADJ", "kd_f_adj:AdjustedKD", AdjustedOptions),
    "kd_f_adj_no_uncertainty": _distiller(
        "KD+F+ADJ, no uncertainty", "kd_f_adj_no_uncertainty:NoUncertaintyKD", AdjustedOptions
    ),
    "kd_constant": _distiller("KD, constant weights", "kd_constant:ConstantKD", ConstantOptions),
    "kd_shuffled": _distiller("KD, shuffled weights", "kd_shuffled:ShuffledKD", AdjustedOptions),
}


def matches_features(options: Strict) -> bool:
    return isinstance(options, DistillationOptions) and options.feature_weight > 0

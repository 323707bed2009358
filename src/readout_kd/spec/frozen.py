"""The algorithms that make a classifier without fine-tuning its network."""

from dataclasses import dataclass

from readout_kd.spec.declarations import Entry
from readout_kd.spec.options import MethodOptions, Strict

LINEAR_PROBE, AS_IS, ZERO_SHOT = "linear_probe", "as_is", "zero_shot"

# Loaded by name, so that it is no part of the code of a run that has no such teacher.
FROZEN_RUN = "readout_kd.train.frozen.run"
# The settings of `train` that bear on a frozen network.
FROZEN_SETTINGS = ("precision", "balance_classes", "probe_images", "max_scored")
# The `c` of a head that is fitted before fine-tuning.
FIRST_HEAD_C = 30.0


@dataclass(frozen=True)
class ProbeOptions(MethodOptions):
    # The inverse strengths of the penalty, among which source validation chooses.
    c: tuple[float, ...] = (1.0, 10.0, 100.0, 1000.0, 10000.0)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.c or min(self.c) <= 0:
            raise ValueError("`c` must list at least one number, and each must be above 0")


@dataclass(frozen=True)
class ClassifierOptions(MethodOptions):
    # In the order of the classifier's outputs. If empty, its files give them.
    classes: tuple[str, ...] = ()


@dataclass(frozen=True)
class ZeroShotOptions(MethodOptions):
    prompts: tuple[str, ...] = ("a photo of a {}.",)
    # Pairs of a class and the words to use in place of its name.
    names: tuple[tuple[str, str], ...] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "names", tuple(sorted(map(tuple, self.names))))
        if not self.prompts or not all("{}" in prompt for prompt in self.prompts):
            raise ValueError("each of `prompts` needs {} where the class's name goes")


FROZEN = {
    LINEAR_PROBE: Entry("Linear probe", "", ProbeOptions),
    AS_IS: Entry("Classifier as it is", "", ClassifierOptions),
    ZERO_SHOT: Entry("Zero-shot", "", ZeroShotOptions),
}


def as_fine_tuned(method: str, options: Strict) -> tuple[str, Strict]:
    """What `best_dg` trains with. It can't follow a frozen teacher, so it then takes ERM."""
    return ("erm", MethodOptions()) if method in FROZEN else (method, options)

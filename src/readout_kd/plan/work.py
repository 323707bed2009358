"""The size of a job, from which its time, memory and disk are estimated."""

from dataclasses import dataclass
from typing import Any, Literal, Self

from readout_kd.spec.settings import RunSpec


@dataclass(frozen=True)
class Work:
    kind: Literal["prepare", "train", "teacher_outputs"]
    # Of the whole dataset.
    images: int
    classes: int
    image_size: int
    # The run to train. For teacher outputs, the teacher with its students' `train`.
    spec: RunSpec | None = None
    source_domains: int = 0
    # Whether it holds a whole stream's teacher features in memory.
    features: bool = False
    # How many frozen teachers' runs share one pass over the dataset.
    shared_by: int = 1

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Self:
        nested: dict[str, Any] = {"spec": stored["spec"] and RunSpec.from_dict(stored["spec"])}
        return cls(**stored | nested)

"""The `student`, and an entry of `teachers`."""

from typing import Any, Self

from pydantic import Field, field_validator

from readout_kd.config.explain import tidy_keys
from readout_kd.config.fields import (
    TRAIN_KEYS,
    Name,
    Overrides,
    Section,
    Some,
    gather_train,
    require_unique,
)
from readout_kd.config.methods import Algorithm
from readout_kd.config.model_names import ModelName, Weights, model_in, model_name, short_name
from readout_kd.spec.clip_models import is_clip
from readout_kd.spec.frozen import AS_IS, FROZEN, LINEAR_PROBE, ZERO_SHOT
from readout_kd.spec.model_files import weights_file
from readout_kd.spec.settings import PRETRAINED, RANDOM


class Model(Section):
    short_key = "model"

    model: ModelName
    weights: Weights = PRETRAINED
    train: Overrides = {}

    @classmethod
    def arrange(cls, given: Any) -> dict[str, Any]:
        return gather_train(tidy_keys(given, [*cls.model_fields, *TRAIN_KEYS]))


class Student(Model):
    model: ModelName = "resnet18.tv_in1k"

    @field_validator("model")
    @classmethod
    def _can_train(cls, name: str) -> str:
        if is_clip(name):
            raise ValueError(f"{name} names an open_clip model, which can only be a teacher.")
        return name


class Teacher(Model):
    label: Name
    # In place of the experiment's.
    algorithms: Some[Algorithm] | None = None
    # An algorithm for each dataset, or for all under "*", in place of selection.
    pin: dict[Name, Name] = {}
    max_size: int | None = Field(None, ge=8)

    @classmethod
    def arrange(cls, given: Any) -> dict[str, Any]:
        given = super().arrange(given)
        if isinstance(given.get("pin"), str):
            given["pin"] = {"*": given["pin"]}
        if "model" not in given and "weights" in given and (saved := model_in(given["weights"])):
            given["model"] = saved
        return {"label": short_name(model_name(str(given.get("model", "?")).strip()))} | given

    @field_validator("algorithms")
    @classmethod
    def _no_repeats(cls, entries: list[Algorithm] | None) -> list[Algorithm] | None:
        labels = (entry.label for entry in entries or [])
        require_unique(labels, "Give each entry a `label` of its own.")
        return entries

    def choices(self, shared: list[Algorithm]) -> list[Algorithm]:
        """Its candidates, given the experiment's `algorithms`."""
        if self.algorithms is not None:
            return self.algorithms
        if not is_clip(self.model):
            return shared
        default = [Algorithm(method=name, label=name) for name in (ZERO_SHOT, LINEAR_PROBE)]
        return [entry for entry in shared if not self.why_unsuited(entry)] or default

    def for_candidate(self, entry: Algorithm) -> Self:
        """With the model, weights and size that this candidate runs on."""
        fresh = {"weights": PRETRAINED, "max_size": None} if entry.model else {}
        own = entry.model_dump(include={"model", "weights", "max_size"}, exclude_none=True)
        return self.model_copy(update=fresh | own)

    def why_unsuited(self, entry: Algorithm) -> str | None:
        own, method = self.for_candidate(entry), entry.method
        if is_clip(own.model):
            if method not in (ZERO_SHOT, LINEAR_PROBE):
                return f"{own.model} can only be used with `{ZERO_SHOT}` or `{LINEAR_PROBE}`."
            if own.weights != PRETRAINED or own.max_size:
                return f"{own.model} has weights and a size of its own, so it takes neither key."
        elif method == ZERO_SHOT:
            example = f"{{method: {ZERO_SHOT}, model: 'hf-hub:timm/ViT-B-16-SigLIP'}}"
            return f"it needs an open_clip model, which {own.model} isn't. Name one: `{example}`."
        elif method == AS_IS and not weights_file(own.weights):
            return "it needs `weights`: the file or folder of your trained classifier."
        elif method in FROZEN and own.weights == RANDOM:
            return "it never trains the network, so it can't start from random weights."
        return None

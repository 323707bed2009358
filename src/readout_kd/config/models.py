"""The `student`, and an entry of `teachers`."""

from typing import Any

from pydantic import (
    Field,
    field_validator,
)

from readout_kd.config.explain import tidy_keys
from readout_kd.config.fields import TRAIN_KEYS, Name, Overrides, Section, Text, gather_train
from readout_kd.spec.settings import PRETRAINED, RANDOM
from readout_kd.util.names import find_name


class Model(Section):
    short_key = "model"

    model: Name
    weights: Text = PRETRAINED
    train: Overrides = {}

    @classmethod
    def arrange(cls, given: Any) -> dict[str, Any]:
        return gather_train(tidy_keys(given, [*cls.model_fields, *TRAIN_KEYS]))

    @field_validator("model")
    @classmethod
    def _timm_name(cls, name: str) -> str:
        return name.lower().removeprefix("timm/")

    @field_validator("weights")
    @classmethod
    def _weights(cls, weights: str) -> str:
        if keyword := find_name(weights, (PRETRAINED, RANDOM)):
            return keyword
        if weights.lower().endswith(".safetensors"):
            return weights
        raise ValueError(
            f"'{weights}' must be '{PRETRAINED}', '{RANDOM}' or a .safetensors file. "
            "Pickled files (.pt, .pth) can run code, so convert those first."
        )


class Student(Model):
    model: Name = "resnet18.tv_in1k"


class Teacher(Model):
    label: Name
    # An algorithm for each dataset, or for all under "*", in place of selection.
    pin: dict[Name, Name] = {}
    max_size: int | None = Field(None, ge=8)

    @classmethod
    def arrange(cls, given: Any) -> dict[str, Any]:
        given = super().arrange(given)
        if isinstance(given.get("pin"), str):
            given["pin"] = {"*": given["pin"]}
        return {"label": cls._timm_name(str(given.get("model", "?")).strip())} | given

"""Whether a model's name gives the mean and deviation that a weights file was trained with."""

import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import timm

from readout_kd.errors import UserError
from readout_kd.spec.model_files import CONFIG, saved_about

Normalisation = tuple[tuple[float, ...], ...]


def require_right_normalisation(key: str, name: str, weights: Path) -> None:
    """The name alone decides how a run normalises, so a doubt is settled in the config."""
    architecture, _, tag = name.partition(".")
    tagged = timm.list_models(f"{architecture}.*", pretrained=True)
    groups: dict[Normalisation, list[str]] = {}
    for other in tagged:
        groups.setdefault(_of_name(other), []).append(other)
    if (own := _of_file(weights, architecture)) is None:
        if not tag and len(groups) > 1:
            choices = (
                f"\n  {_in_words(kind)}: {', '.join(names)}" for kind, names in groups.items()
            )
            raise UserError(
                f"{key}.model: the editions of {name} normalise images differently, and {weights} "
                f"doesn't say how it does. Name the one that it comes from:{''.join(choices)}"
            )
    elif own != _of_name(name):
        remedy = (
            f"Use `model: {groups[own][0]}`, which agrees with it."
            if own in groups
            else f"No edition of {architecture} agrees with it."
        )
        raise UserError(
            f"{key}.model: {weights} was trained with {_in_words(own)}, but {name} uses "
            f"{_in_words(_of_name(name))}. {remedy}"
        )


def _of_name(name: str) -> Normalisation:
    return _rounded(vars(timm.get_pretrained_cfg(name)))


def _of_file(weights: Path, architecture: str) -> Normalisation | None:
    """From our own metadata, or from the config.json that timm saves beside its weights."""
    if about := saved_about(weights):
        return _rounded(about)
    with suppress(OSError, ValueError, KeyError, TypeError):
        beside = json.loads(weights.with_name(CONFIG).read_bytes())
        if weights.name == "model.safetensors" and beside["architecture"] == architecture:
            return _rounded(beside["pretrained_cfg"])
    return None


def _rounded(settings: Mapping[str, Any]) -> Normalisation:
    return tuple(tuple(round(value, 3) for value in settings[key]) for key in ("mean", "std"))


def _in_words(normalisation: Normalisation) -> str:
    return "mean {} and deviation {}".format(*normalisation)

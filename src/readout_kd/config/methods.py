"""An entry of `methods` or `algorithms`."""

from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any, ClassVar, get_origin

from pydantic import Field

from readout_kd.config.explain import tidy_keys
from readout_kd.config.fields import (
    TRAIN_KEYS,
    Name,
    Overrides,
    Section,
    as_text,
    checked,
    gather_train,
    known,
    local_path,
)
from readout_kd.config.model_names import ModelName, Weights, model_in
from readout_kd.errors import UserError
from readout_kd.spec.catalog import ALL_ALGORITHMS, METHODS
from readout_kd.spec.declarations import Entry
from readout_kd.spec.entries import entry_of, is_users_file
from readout_kd.spec.frozen import AS_IS, FROZEN, FROZEN_SETTINGS, LINEAR_PROBE, ZERO_SHOT

ENTRY_KEYS = ("method", "algorithm", "name", "label", "train")


class Variant(Section):
    """An entry of `methods`: a method with a label and settings of its own."""

    short_key = "method"
    choices: ClassVar[dict[str, Entry]] = METHODS | {LINEAR_PROBE: FROZEN[LINEAR_PROBE]}
    # Further keys of the entry itself, unless its method has an option of that name.
    own_keys: ClassVar[tuple[str, ...]] = ()

    method: str
    label: Name
    options: dict[str, Any] = {}
    train: Overrides = {}

    @classmethod
    def arrange(cls, given: Any) -> dict[str, Any]:
        given = tidy_keys(given)
        naming = next((key for key in ("method", "algorithm", "name") if key in given), "label")
        if naming not in given:
            raise ValueError(f"it needs `method`, one of: {', '.join(cls.choices)}.")
        method = cls._method(given.pop(naming))
        label = given.pop("label", Path(method).stem)
        given = gather_train(given)
        entry, also_valid = entry_of(method), ["label", "train", *TRAIN_KEYS]
        train = {**entry.train, **given.pop("train")}
        if method in FROZEN:
            _arrange_frozen(method, given, train)
        keys = sorted({*cls.own_keys} - {option.name for option in fields(entry.options)})
        given = tidy_keys(given, [o.name for o in fields(entry.options)] + keys, also_valid)
        own = {key: given.pop(key) for key in keys if key in given}
        if "weights" in own and "model" not in own:
            own["model"] = model_in(own["weights"])
        for option in fields(entry.options):
            single = option.name in given and not isinstance(given[option.name], list | tuple)
            if single and get_origin(option.type) is tuple:
                given[option.name] = [given[option.name]]
        options = checked(entry.options, given, also_valid)
        return {"method": method, "label": label, "options": options, "train": train} | own

    @classmethod
    def _method(cls, typed: Any) -> str:
        if not is_users_file(name := str(typed).strip()):
            return known(typed, cls.choices, "method")
        path = str(local_path(Path(name)))
        try:
            entry = entry_of(path)
        except UserError as error:
            raise ValueError(str(error)) from None
        if taken := {field.name for field in fields(entry.options)} & {*ENTRY_KEYS, *TRAIN_KEYS}:
            raise ValueError(f"{name} has a setting `{min(taken)}`, but that name is taken.")
        if entry.distils and cls is not Variant:
            raise ValueError(f"{name} needs a teacher, so it belongs in `methods`.")
        return path


class Algorithm(Variant):
    """A candidate for a teacher. It may run on another model than the teacher's own."""

    choices = ALL_ALGORITHMS | FROZEN
    own_keys = ("model", "weights", "max_size")

    model: ModelName | None = None
    weights: Weights | None = None
    max_size: int | None = Field(default=None, ge=8)


def _arrange_frozen(method: str, given: dict[str, Any], train: dict[str, Any]) -> None:
    if unused := train.keys() - {*FROZEN_SETTINGS}:
        raise ValueError(f"`{method}` trains no network, so it has no `{min(unused)}`.")
    if method == AS_IS and isinstance(given.get("classes"), list):
        given["classes"] = [as_text(name) for name in given["classes"]]
    if method == ZERO_SHOT and "names" in given:
        if not isinstance(given["names"], Mapping):
            raise ValueError("`names` gives words for classes, as in `names: {n01: goldfish}`.")
        given["names"] = [tuple(map(as_text, pair)) for pair in given["names"].items()]

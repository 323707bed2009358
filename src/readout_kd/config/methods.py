"""An entry of `methods` or `algorithms`."""

from dataclasses import fields
from pathlib import Path
from typing import Any, ClassVar, get_origin

from readout_kd.config.explain import tidy_keys
from readout_kd.config.fields import (
    TRAIN_KEYS,
    Name,
    Overrides,
    Section,
    checked,
    gather_train,
    known,
    local_path,
)
from readout_kd.errors import UserError
from readout_kd.spec.catalog import ALL_ALGORITHMS, METHODS
from readout_kd.spec.declarations import Entry
from readout_kd.spec.entries import entry_of, is_users_file

ENTRY_KEYS = ("method", "algorithm", "name", "label", "train")


class Variant(Section):
    """An entry of `methods`: a method with a label and settings of its own."""

    short_key = "method"
    choices: ClassVar[dict[str, Entry]] = METHODS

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
        entry = entry_of(method)
        train = {**entry.train, **given.pop("train")}
        for option in fields(entry.options):
            single = option.name in given and not isinstance(given[option.name], list | tuple)
            if single and get_origin(option.type) is tuple:
                given[option.name] = [given[option.name]]
        options = checked(entry.options, given, ["label", "train", *TRAIN_KEYS])
        return {"method": method, "label": label, "options": options, "train": train}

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
        if entry.distils and cls.choices is ALL_ALGORITHMS:
            raise ValueError(f"{name} needs a teacher, so it belongs in `methods`.")
        return path


class Algorithm(Variant):
    choices = ALL_ALGORITHMS

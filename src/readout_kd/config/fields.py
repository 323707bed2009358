"""What the config's sections share: reading values as people type them."""

import re
import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import asdict, fields, replace
from pathlib import Path
from typing import Annotated, Any, ClassVar, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    TypeAdapter,
    model_validator,
)

from readout_kd.config.explain import tidy_keys
from readout_kd.spec.options import Strict
from readout_kd.spec.settings import Augmentation, Training
from readout_kd.util.names import find_name, name_key, suggest

Item = TypeVar("Item")

TRAIN_KEYS = [field.name for field in fields(Training)]


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def as_text(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError(f"YAML read this as {str(value).lower()}. Put the name in quotes.")
    return value if isinstance(value, Mapping | list | None) else str(value).strip()


def local_path(path: Path) -> Path:
    return path.expanduser()


Some = Annotated[list[Item], BeforeValidator(_as_list)]
Text = Annotated[str, BeforeValidator(as_text), Field(min_length=1)]
Name = Annotated[Text, AfterValidator(lambda name: unicodedata.normalize("NFC", name))]


def known(name: Any, valid: Iterable[str], kind: str) -> str:
    if match := find_name(str(name).replace("+", "_"), valid):
        return match
    raise ValueError(f"there is no {kind} '{name}'. {suggest(str(name), valid)}")


def require_unique(names: Iterable[Any], advice: str = "") -> None:
    seen = set()
    for name in names:
        if (key := name_key(str(name))) in seen:
            raise ValueError(f"'{name}' is listed twice. {advice}".strip())
        seen.add(key)


def checked(kind: type[Strict], given: Any, also_valid: Iterable[str] = ()) -> dict[str, Any]:
    """Only the settings that were given, with their proper types."""
    given = tidy_keys(given, [field.name for field in fields(kind)], also_valid)
    if "augment" in given:
        given["augment"] = checked(Augmentation, given["augment"])
    for field in fields(kind):
        value = given.get(field.name)
        if isinstance(value, bool) and field.type is not bool:
            raise ValueError(f"`{field.name}` can't be {str(value).lower()}.")
        # 1e3 arrives as text, and pydantic makes no integer of that.
        if isinstance(value, str) and re.fullmatch(r"\d+(\.\d*)?[eE]\+?\d+", value):
            given[field.name] = float(value)
    typed = asdict(TypeAdapter(kind).validate_python(given))
    return {key: given[key] if key == "augment" else typed[key] for key in given}


def overridden(train: Training, overrides: Mapping[str, Any]) -> Training:
    augment = replace(train.augment, **overrides.get("augment", {}))
    return replace(train, **{**overrides, "augment": augment})


Overrides = Annotated[dict[str, Any], BeforeValidator(lambda given: checked(Training, given))]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)
    # The key that a bare string stands for.
    short_key: ClassVar[str | None] = None

    @model_validator(mode="before")
    @classmethod
    def _read(cls, given: Any) -> Any:
        if cls.short_key and not isinstance(given, Mapping | list):
            given = {cls.short_key: given}
        return cls.arrange(given)

    @classmethod
    def arrange(cls, given: Any) -> dict[str, Any]:
        return tidy_keys(given, cls.model_fields)


def gather_train(given: dict[str, Any]) -> dict[str, Any]:
    """An entry's overrides may stand under `train` or directly in the entry."""
    direct = {key: given.pop(key) for key in TRAIN_KEYS if key in given}
    nested = tidy_keys(given.get("train", {}), TRAIN_KEYS)
    if both := direct.keys() & nested.keys():
        raise ValueError(f"'{min(both)}' is given twice: under `train`, and beside it.")
    return given | {"train": nested | direct}

"""The config's schema. `config/README.md` describes every key."""

import re
import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import asdict, fields, replace
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    TypeAdapter,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from readout_kd.catalog import ALGORITHMS, METHODS, Entry, Strict
from readout_kd.data.benchmarks import BENCHMARKS
from readout_kd.entries import entry_of, is_users_file, needs_teacher
from readout_kd.errors import UserError
from readout_kd.experiment.explain import explain, tidy_keys
from readout_kd.names import find_name, name_key, suggest
from readout_kd.settings import PRETRAINED, RANDOM, Augmentation, Training

Item = TypeVar("Item")

TRAIN_KEYS = [field.name for field in fields(Training)]
ENTRY_KEYS = ("method", "algorithm", "name", "label", "train")
MAX_IMAGE_SIZE = 1024


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _as_text(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError(f"YAML read this as {str(value).lower()}. Put the name in quotes.")
    return value if isinstance(value, Mapping | list | None) else str(value).strip()


def _local_path(path: Path) -> Path:
    return path.expanduser()


Some = Annotated[list[Item], BeforeValidator(_as_list)]
Text = Annotated[str, BeforeValidator(_as_text), Field(min_length=1)]
Name = Annotated[Text, AfterValidator(lambda name: unicodedata.normalize("NFC", name))]


def _known(name: Any, valid: Iterable[str], kind: str) -> str:
    if match := find_name(str(name).replace("+", "_"), valid):
        return match
    raise ValueError(f"there is no {kind} '{name}'. {suggest(str(name), valid)}")


def _unique(names: Iterable[Any], advice: str = "") -> None:
    seen = set()
    for name in names:
        if (key := name_key(str(name))) in seen:
            raise ValueError(f"'{name}' is listed twice. {advice}".strip())
        seen.add(key)


def _checked(kind: type[Strict], given: Any, also_valid: Iterable[str] = ()) -> dict[str, Any]:
    """Only the settings that were given, with their proper types."""
    given = tidy_keys(given, [field.name for field in fields(kind)], also_valid)
    if "augment" in given:
        given["augment"] = _checked(Augmentation, given["augment"])
    if "stages" in given:
        given["stages"] = _as_list(given["stages"])
    for field in fields(kind):
        value = given.get(field.name)
        if isinstance(value, bool) and field.type is not bool:
            raise ValueError(f"`{field.name}` can't be {str(value).lower()}.")
        # YAML reads 1e3 as text, and pydantic makes no integer of that.
        if isinstance(value, str) and re.fullmatch(r"\d+(\.\d*)?[eE]\d+", value):
            given[field.name] = float(value)
    typed = asdict(TypeAdapter(kind).validate_python(given))
    return {key: given[key] if key == "augment" else typed[key] for key in given}


def overridden(train: Training, overrides: Mapping[str, Any]) -> Training:
    augment = replace(train.augment, **overrides.get("augment", {}))
    return replace(train, **{**overrides, "augment": augment})


Overrides = Annotated[dict[str, Any], BeforeValidator(lambda given: _checked(Training, given))]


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


def _gather_train(given: dict[str, Any]) -> dict[str, Any]:
    """An entry's overrides may stand under `train` or directly in the entry."""
    direct = {key: given.pop(key) for key in TRAIN_KEYS if key in given}
    return given | {"train": tidy_keys(given.get("train", {}), TRAIN_KEYS) | direct}


class Dataset(Section):
    short_key = "name"

    name: Name
    path: Annotated[Path, BeforeValidator(_as_text), AfterValidator(_local_path)] | None = None

    @classmethod
    def arrange(cls, given: Any) -> dict[str, Any]:
        given = super().arrange(given)
        if given.keys() == {"name"} and "/" in str(given["name"]):
            given = {"path": given["name"]}
        if "path" in given:
            name = _as_text(given.get("name", Path(str(given["path"])).name.split(".")[0]))
            return given | {"name": find_name(str(name), BENCHMARKS) or name}
        try:
            return {"name": _known(given.get("name"), BENCHMARKS, "built-in dataset")}
        except ValueError as error:
            raise ValueError(f"{error} For your own images: {{name: ..., path: ...}}") from None


class Model(Section):
    short_key = "model"

    model: Name
    weights: Text = PRETRAINED
    train: Overrides = {}

    @classmethod
    def arrange(cls, given: Any) -> dict[str, Any]:
        return _gather_train(tidy_keys(given, [*cls.model_fields, *TRAIN_KEYS]))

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
        given = _gather_train(given)
        train = given.pop("train")
        options = _checked(entry_of(method).options, given, ["label", "train", *TRAIN_KEYS])
        return {"method": method, "label": label, "options": options, "train": train}

    @classmethod
    def _method(cls, typed: Any) -> str:
        if not is_users_file(name := str(typed).strip()):
            return _known(typed, cls.choices, "method")
        path = str(_local_path(Path(name)))
        try:
            entry = entry_of(path)
        except UserError as error:
            raise ValueError(str(error)) from None
        if taken := {field.name for field in fields(entry.options)} & {*ENTRY_KEYS, *TRAIN_KEYS}:
            raise ValueError(f"{name} has a setting `{min(taken)}`, but that name is taken.")
        if entry.distils and cls.choices is ALGORITHMS:
            raise ValueError(f"{name} needs a teacher, so it belongs in `methods`.")
        return path


class Algorithm(Variant):
    choices = ALGORITHMS


class Resources(Section):
    threads: int = Field(4, ge=1)
    gpu: bool = True


class Experiment(Section):
    model_config = ConfigDict(validate_default=True)

    name: Name = "experiment"
    datasets: Annotated[Some[Dataset], Field(min_length=1)]
    held_out: Annotated[Some[Name], Field(min_length=1)] | None = None
    seeds: Annotated[Some[Annotated[int, Field(ge=0, lt=2**32)]], Field(min_length=1)] = [0, 1, 2]
    image_size: int = Field(224, ge=8, le=MAX_IMAGE_SIZE)
    algorithms: Some[Algorithm] = Field(list(ALGORITHMS))  # type: ignore[arg-type]
    methods: Some[Variant] = Field(["erm", "best_dg", "kd", "kd_f", "kd_f_adj"])  # type: ignore[list-item]
    teachers: Some[Teacher] = Field(None)  # type: ignore[arg-type]
    student: Student = Field({})  # type: ignore[assignment]
    train: Overrides = {}
    final: bool = False
    trials: int = Field(1, ge=1, le=1000)
    resources: Resources = Field({})  # type: ignore[assignment]

    @field_validator("teachers", mode="before")
    @classmethod
    def _default_teacher(cls, given: Any, info: ValidationInfo) -> Any:
        if given is not None:
            return given
        needed = any(needs_teacher(entry.method) for entry in info.data.get("methods", []))
        return ["resnet152.tv_in1k"] if needed else []

    @field_validator("datasets", "seeds", "algorithms", "methods", "teachers")
    @classmethod
    def _no_repeats(cls, entries: list[Any]) -> list[Any]:
        if entries and hasattr(entries[0], "label"):
            _unique((entry.label for entry in entries), "Give each entry a `label` of its own.")
        else:
            _unique(getattr(entry, "name", entry) for entry in entries)
        return entries

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        taught = [entry.label for entry in self.methods if needs_teacher(entry.method)]
        if taught and not self.teachers:
            raise ValueError(f"teachers: none is listed, but one is needed by {', '.join(taught)}.")
        if not self.teachers and not self.methods:
            raise ValueError("methods: none is listed, and no teacher, so nothing would train.")
        if self.final and not self.methods:
            raise ValueError("final: it trains a student on all domains, but `methods` lists none.")
        names = [dataset.name for dataset in self.datasets]
        for index, teacher in enumerate(self.teachers):
            try:
                for pinned in teacher.pin.keys() - {"*"}:
                    _known(pinned, [*names, *BENCHMARKS], "dataset")
                empty = not all(self.candidates(teacher, name) for name in names)
            except ValueError as error:
                raise ValueError(f"teachers[{index}].pin: {error}") from None
            if empty:
                raise ValueError("algorithms: none is listed, but teachers need at least one.")
        return self

    def pinned(self, teacher: Teacher, dataset: str) -> str | None:
        return teacher.pin.get(find_name(dataset, teacher.pin) or "*")

    def candidates(self, teacher: Teacher, dataset: str) -> list[Algorithm]:
        if (pinned := self.pinned(teacher, dataset)) is None:
            return self.algorithms
        by_label = {name: Algorithm(method=name, label=name) for name in ALGORITHMS}
        by_label |= {entry.label: entry for entry in self.algorithms}
        return [by_label[_known(pinned, by_label, "algorithm")]]

    def training(self, dataset: str, *overrides: Mapping[str, Any]) -> Training:
        """The `train` section, under each of `overrides` in turn."""
        train = Training()
        if dataset in BENCHMARKS and not BENCHMARKS[dataset].mirror_safe:
            train = overridden(train, {"augment": {"flip": False}})
        for layer in (self.train, *overrides):
            train = overridden(train, layer)
        return train


def read_experiment(config: Mapping[str, Any]) -> Experiment:
    try:
        return Experiment.model_validate(config)
    except ValidationError as error:
        raise UserError(explain(error)) from None

"""The config's schema. `config/README.md` describes every key."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import (
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from readout_kd.config.comparisons import Comparison, check_comparisons
from readout_kd.config.datasets import Dataset
from readout_kd.config.explain import explain
from readout_kd.config.fields import (
    Name,
    Overrides,
    Section,
    Some,
    known,
    overridden,
    require_unique,
)
from readout_kd.config.methods import Algorithm, Variant
from readout_kd.config.models import Model, Student, Teacher
from readout_kd.datasets.builtin import BUILT_IN
from readout_kd.errors import UserError
from readout_kd.spec.catalog import ALGORITHMS
from readout_kd.spec.entries import needs_teacher, takes_unlabelled
from readout_kd.spec.frozen import LINEAR_PROBE
from readout_kd.spec.settings import RANDOM, Training
from readout_kd.util.names import find_name

MAX_IMAGE_SIZE = 1024
MAX_SEEDS = 100
MAX_RUNS_PER_DOMAIN = 10_000
# `steps` times `batch_per_domain`. A teacher's outputs are kept for each of these.
MAX_VIEWS_PER_DOMAIN = 100_000_000

Seed = Annotated[int, Field(ge=0, lt=2**32)]


class Resources(Section):
    threads: int = Field(4, ge=1)
    gpu: bool = True
    keep_unselected: bool = True


class Experiment(Section):
    model_config = ConfigDict(validate_default=True)

    name: Name = "experiment"
    datasets: Annotated[Some[Dataset], Field(min_length=1)]
    held_out: Annotated[Some[Name], Field(min_length=1)] | None = None
    seeds: Annotated[Some[Seed], Field(min_length=1, max_length=MAX_SEEDS)] = [0, 1, 2]
    image_size: int = Field(224, ge=8, le=MAX_IMAGE_SIZE)
    algorithms: Some[Algorithm] = Field(list(ALGORITHMS))  # type: ignore[arg-type]
    methods: Some[Variant] = Field(["erm", "best_dg", "kd", "kd_f", "kd_f_adj"])  # type: ignore[list-item]
    compare: Some[Comparison] = []
    teachers: Some[Teacher] = Field(None)  # type: ignore[arg-type]
    student: Student = Field({})  # type: ignore[assignment]
    train: Overrides = {}
    final: bool | Literal["best"] = False
    int8: bool = False
    trials: int = Field(1, ge=1, le=1000)
    resources: Resources = Field({})  # type: ignore[assignment]

    @field_validator("teachers", mode="before")
    @classmethod
    def _default_teacher(cls, given: Any, info: ValidationInfo) -> Any:
        if given is not None:
            return given
        needed = any(needs_teacher(entry.method) for entry in info.data.get("methods", []))
        return ["resnet152.tv_in1k"] if needed else []

    @field_validator("final", mode="wrap")
    @classmethod
    def _read_final(cls, given: Any, read: Any) -> Any:
        try:
            return read(find_name(str(given), ["best"]) or given)
        except ValidationError:
            raise ValueError(f"it must be true, false or best, but is {given!r}.") from None

    @field_validator("datasets", "seeds", "algorithms", "methods", "teachers")
    @classmethod
    def _no_repeats(cls, entries: list[Any]) -> list[Any]:
        if entries and hasattr(entries[0], "label"):
            require_unique(
                (entry.label for entry in entries), "Give each entry a `label` of its own."
            )
        else:
            require_unique(getattr(entry, "name", entry) for entry in entries)
        return entries

    @property
    def checks_teachers(self) -> bool:
        """Not where a student of a poor teacher would simply lose to one that has none."""
        return self.final != "best" or all(needs_teacher(entry.method) for entry in self.methods)

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        taught = [entry.label for entry in self.methods if needs_teacher(entry.method)]
        if taught and not self.teachers:
            raise ValueError(f"teachers: none is listed, but one is needed by {', '.join(taught)}.")
        if not self.teachers and not self.methods:
            raise ValueError("methods: none is listed, and no teacher, so nothing would train.")
        if self.final and not self.methods:
            raise ValueError("final: it trains a student on all domains, but `methods` lists none.")
        for entry in self.methods:
            if takes_unlabelled(entry.method) and not entry.options.get("images"):
                raise ValueError(f"methods: {entry.label} needs `images`, a folder of them.")
            if takes_unlabelled(entry.method) and not self.final:
                raise ValueError(f"methods: {entry.label} trains only final models. Set `final`.")
        names = [dataset.name for dataset in self.datasets]
        for index, teacher in enumerate(self.teachers):
            try:
                for pinned in teacher.pin.keys() - {"*"}:
                    known(pinned, [*names, *BUILT_IN], "dataset")
                empty = not all(self.candidates(teacher, name) for name in names)
            except ValueError as error:
                raise ValueError(f"teachers[{index}].pin: {error}") from None
            if empty:
                raise ValueError("algorithms: none is listed, but teachers need at least one.")
            for entry in (one for name in names for one in self.candidates(teacher, name)):
                if reason := teacher.why_unsuited(entry):
                    raise ValueError(f"teachers[{index}], algorithm {entry.label}: {reason}")
        check_comparisons(self.compare, self.methods, self.teacher_algorithms)
        return self

    @model_validator(mode="after")
    def _within_limits(self) -> Self:
        for dataset in self.datasets:
            entries: list[tuple[Model, Variant]] = [
                (teacher, algorithm)
                for teacher in self.teachers
                for algorithm in self.candidates(teacher, dataset.name)
            ]
            for method in self.methods:
                copies = len(self.teachers) if needs_teacher(method.method) else 1
                entries += [(self.student, method)] * copies
            if (runs := len(self.seeds) * self.trials * len(entries)) > MAX_RUNS_PER_DOMAIN:
                raise ValueError(
                    f"`seeds`, `trials` and the methods make {runs:,} runs for each held-out "
                    f"domain, and the limit is {MAX_RUNS_PER_DOMAIN:,}."
                )
            for model, entry in entries:
                train = self.training(dataset.name, model.train, entry.train)
                own = model.for_candidate(entry) if hasattr(model, "for_candidate") else model
                if own.weights == RANDOM and (train.probe_images or entry.method == LINEAR_PROBE):
                    raise ValueError(f"{entry.label} can't fit a head to random weights.")
                if (views := train.steps * train.batch_per_domain) > MAX_VIEWS_PER_DOMAIN:
                    raise ValueError(
                        f"`steps` times `batch_per_domain` is {views:,} for {entry.label}, and "
                        f"the limit is {MAX_VIEWS_PER_DOMAIN:,}."
                    )
        return self

    @property
    def teacher_algorithms(self) -> list[Algorithm]:
        return [entry for teacher in self.teachers for entry in teacher.choices(self.algorithms)]

    def pinned(self, teacher: Teacher, dataset: str) -> str | None:
        return teacher.pin.get(find_name(dataset, teacher.pin) or "*")

    def candidates(self, teacher: Teacher, dataset: str) -> list[Algorithm]:
        choices = teacher.choices(self.algorithms)
        if (pinned := self.pinned(teacher, dataset)) is None:
            return choices
        by_label = {name: Algorithm(method=name, label=name) for name in Algorithm.choices}
        by_label |= {entry.label: entry for entry in [*self.algorithms, *choices]}
        return [by_label[known(pinned, by_label, "algorithm")]]

    def training(self, dataset: str, *overrides: Mapping[str, Any]) -> Training:
        """The `train` section, under each of `overrides` in turn."""
        train = Training()
        if dataset in BUILT_IN and not BUILT_IN[dataset].mirror_safe:
            train = overridden(train, {"augment": {"flip": False}})
        for layer in (self.train, *overrides):
            train = overridden(train, layer)
        return train


def read_experiment(config: Mapping[str, Any]) -> Experiment:
    try:
        return Experiment.model_validate(config)
    except ValidationError as error:
        raise UserError(explain(error)) from None

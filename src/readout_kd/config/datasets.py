"""An entry of `datasets`."""

from pathlib import Path
from typing import Annotated, Any, Self, get_args

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    ValidationError,
    field_validator,
    model_validator,
)

from readout_kd.config.explain import explain, tidy_keys
from readout_kd.config.fields import Name, Section, Some, Text, as_text, known, local_path
from readout_kd.datasets.builtin import BUILT_IN
from readout_kd.datasets.reading import Level, Role
from readout_kd.errors import UserError
from readout_kd.spec.settings import VALIDATION_SHARE
from readout_kd.util.names import find_name

READING = {"levels", "columns", "exclude", "find_copies"}


class Dataset(Section):
    short_key = "name"

    name: Name
    path: Annotated[Path, BeforeValidator(as_text), AfterValidator(local_path)] | None = None
    sources: Annotated[Some[Name], Field(min_length=1)] | None = None
    levels: list[Level] = []
    columns: dict[Role, bool | Annotated[int, Field(ge=1)] | Text] = {}
    exclude: Some[Text] = []
    find_copies: bool = True
    validation_share: float = Field(VALIDATION_SHARE, gt=0, le=1 / 2)

    @property
    def reading(self) -> dict[str, Any]:
        """The settings for `Source`."""
        return self.model_dump(include=READING, exclude_defaults=True)

    @classmethod
    def arrange(cls, given: Any) -> dict[str, Any]:
        given = super().arrange(given)
        if "name" in given and "path" not in given and _is_path(str(given["name"])):
            given["path"] = given.pop("name")
        if "path" in given:
            name = as_text(given.get("name", name_of(Path(str(given["path"])))))
            return given | {"name": find_name(str(name), BUILT_IN) or name}
        try:
            return given | {"name": known(given.get("name"), BUILT_IN, "built-in dataset")}
        except ValueError as error:
            raise ValueError(f"{error} For your own images: {{name: ..., path: ...}}") from None

    @field_validator("levels", mode="before")
    @classmethod
    def _read_levels(cls, given: Any) -> list[str]:
        typed = given if isinstance(given, list) else str(given).split("/")
        levels = [known(level, get_args(Level), "level") for level in typed]
        if levels and ("class" not in levels or levels.count("split") > 1):
            raise ValueError("one level must be `class`, and at most one `split`.")
        return levels

    @field_validator("columns", mode="before")
    @classmethod
    def _read_columns(cls, given: Any) -> dict[str, Any]:
        columns = tidy_keys(given, get_args(Role))
        for role, column in columns.items():
            if column is True or (column is False and role in ("path", "label")):
                raise ValueError(f"`{role}` must be a column's name, in quotes, or its number.")
        return columns

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        if self.reading and self.path is None:
            raise ValueError(f"`{min(self.reading)}` is for your own images, which need a `path`.")
        if self.levels and self.columns:
            raise ValueError("`levels` describes folders and `columns` a table. Give only one.")
        return self


def read_reading(levels: Any, columns: Any, exclude: Any) -> dict[str, Any]:
    """The settings for `Source`, from the options of a command or a function."""
    given = {"levels": levels, "columns": columns, "exclude": exclude}
    own = {k: list(v) if isinstance(v, tuple) else v for k, v in given.items() if v}
    try:
        return Dataset.model_validate({"name": "data", "path": ".", **own}).reading
    except ValidationError as error:
        raise UserError(explain(error, "The options aren't valid.")) from None


def _is_path(name: str) -> bool:
    """A built-in dataset's name always means that dataset."""
    return "/" in name or (not find_name(name, BUILT_IN) and local_path(Path(name)).exists())


def name_of(path: Path) -> str:
    name = path.name if path.name not in ("", "..") else path.resolve().name
    return name.lstrip(".").split(".")[0]

"""An entry of `datasets`."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from readout_kd.config.fields import Name, Section, Some, as_text, known, local_path
from readout_kd.datasets.builtin import BUILT_IN
from readout_kd.util.names import find_name


class Dataset(Section):
    short_key = "name"

    name: Name
    path: Annotated[Path, BeforeValidator(as_text), AfterValidator(local_path)] | None = None
    sources: Annotated[Some[Name], Field(min_length=1)] | None = None

    @classmethod
    def arrange(cls, given: Any) -> dict[str, Any]:
        given = super().arrange(given)
        if given.keys() == {"name"} and "/" in str(given["name"]):
            given = {"path": given["name"]}
        if "path" in given:
            name = as_text(given.get("name", Path(str(given["path"])).name.split(".")[0]))
            return given | {"name": find_name(str(name), BUILT_IN) or name}
        try:
            return given | {"name": known(given.get("name"), BUILT_IN, "built-in dataset")}
        except ValueError as error:
            raise ValueError(f"{error} For your own images: {{name: ..., path: ...}}") from None

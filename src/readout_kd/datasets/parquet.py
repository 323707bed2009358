"""Hugging Face's parquet layout, presented as `domain/class/image` files."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from readout_kd.datasets.containers import Content
from readout_kd.errors import UserError

COLUMNS = ("image", "domain", "label")
ROWS_PER_READ = 32


class Parquet:
    def __init__(self, files: list[Path]) -> None:
        self.files = files
        self._rows: dict[Path, list[str]] = {}

    def names(self) -> list[str]:
        taken: set[str] = set()
        for path in self.files:
            file = _open(path)
            table = file.read(["image.path", "domain", "label"]).flatten()
            self._rows[path] = []
            for domain, label, source in zip(
                _texts(file, table, "domain"),
                _texts(file, table, "label"),
                table["image.path"].to_pylist(),
                strict=True,
            ):
                name = f"{domain}/{label}/{PurePosixPath(source or '').name}"
                if not source or name in taken:
                    name += f"~{len(taken):09}.jpg"
                taken.add(name)
                self._rows[path].append(name)
        return [name for names in self._rows.values() for name in names]

    def read(self, names: Iterable[str]) -> Iterator[tuple[str, Content]]:
        wanted = set(names)
        for path, rows in self._rows.items():
            batches = _open(path).iter_batches(ROWS_PER_READ, columns=["image.bytes"])
            images = (image for batch in batches for image in batch["image"].to_pylist())
            for name, image in zip(rows, images, strict=True):
                if name in wanted:
                    yield name, image["bytes"] or b""


def _open(path: Path) -> Any:
    try:
        file = pq.ParquetFile(path, buffer_size=2**20, pre_buffer=False)
    except (pa.ArrowException, OSError) as error:
        raise UserError(f"{path} is damaged or cut short: {error}") from error
    if not set(COLUMNS) <= set(found := file.schema_arrow.names):
        raise UserError(
            f"{path} needs the columns {', '.join(COLUMNS)}, and has {', '.join(found)}."
        )
    return file


def _texts(file: Any, table: Any, column: str) -> list[str]:
    """A column's values, with numbers replaced by the names that the Hub stores beside them."""
    described = json.loads((file.schema_arrow.metadata or {}).get(b"huggingface", "{}"))
    names = described.get("info", {}).get("features", {}).get(column, {}).get("names")
    values = table[column].to_pylist()
    if any(value in (None, "", -1) for value in values):
        raise UserError(f"Some rows of the parquet file have no {column}.")
    return [str(names[value] if names else value).replace("/", "_") for value in values]

"""Parquet files that hold the images themselves, as the Hugging Face Hub writes them."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from readout_kd.batches.splits import Split
from readout_kd.datasets.columns import find_columns, read_splits
from readout_kd.datasets.containers import Content
from readout_kd.datasets.listing import EXCLUDED, ONLY_DOMAIN, UNLABELLED, Listing, Sample
from readout_kd.datasets.reading import Columns, Reading, Role, is_excluded
from readout_kd.datasets.split_names import split_name
from readout_kd.errors import UserError

ROWS_PER_READ = 32


class Parquet:
    """Each image is named `domain/class/file`, so that rows are ordered as in folders."""

    def __init__(self, files: list[Path], reading: Reading) -> None:
        self.files = files
        self._reading = reading
        # Each file's column of images, and the names of its rows.
        self._rows: dict[Path, tuple[str, list[str]]] = {}

    def list_rows(self, listing: Listing) -> None:
        taken: dict[str, set[str]] = defaultdict(set)
        for path in self.files:
            file = _open(path)
            header = file.schema_arrow.names
            found = _find_columns(file, self._reading.columns)
            columns = {role: header[index] for role, index in found.items()}
            listing.read_as = "parquet with " + ", ".join(
                f"'{n}' as {r}" for r, n in columns.items()
            )
            listing.unused_columns = [name for name in header if name not in columns.values()]
            names = self._rows.setdefault(path, (columns["path"], []))[1]
            for sample in _samples(path, file, columns):
                # Each split is named apart, so that the test split can't reorder another.
                prefix = "" if sample.split in (None, "train") else f"{sample.split}/"
                name = f"{prefix}{sample.domain}/{sample.label}/{sample.name}"
                if not sample.name or name in taken[prefix]:
                    name += f"~{len(taken[prefix]):09}.jpg"
                taken[prefix].add(name)
                names.append(name)
                if is_excluded(name, self._reading.exclude):
                    listing.left_out[EXCLUDED].append(name)
                elif not sample.label:
                    listing.left_out[UNLABELLED].append(name)
                else:
                    listing.samples.append(sample._replace(name=name))

    def names(self) -> list[str]:
        return [name for _, names in self._rows.values() for name in names]

    def read(self, names: Iterable[str]) -> Iterator[tuple[str, Content]]:
        wanted = set(names)
        for path, (column, rows) in self._rows.items():
            batches = _open(path).iter_batches(ROWS_PER_READ, columns=[f"{column}.bytes"])
            images = (image for batch in batches for image in batch[column].to_pylist())
            for name, image in zip(rows, images, strict=True):
                if name in wanted:
                    yield name, (image or {}).get("bytes") or b""


def _open(path: Path) -> Any:
    try:
        return pq.ParquetFile(path, buffer_size=2**20, pre_buffer=False)
    except (pa.ArrowException, OSError) as error:
        raise UserError(f"{path} is damaged or cut short: {error}") from error


def _find_columns(file: Any, chosen: Columns) -> dict[Role, int]:
    """The role of `path` goes to the column that holds the images' bytes."""
    schema = file.schema_arrow
    images = [
        field.name
        for field in schema
        if pa.types.is_struct(field.type)
        and {"bytes", "path"} <= {part.name for part in field.type}
    ]
    if images:
        first = "image" if "image" in images else images[0]
        found = find_columns(schema.names, {"path": first, **chosen})
        if schema.names[found["path"]] in images:
            return found
    raise UserError("It has no column of images. Save a table of paths and labels as CSV.")


def _samples(path: Path, file: Any, columns: dict[Role, str]) -> Iterator[Sample]:
    source = f"{columns['path']}.path"
    table = file.read([source, *(n for role, n in columns.items() if role != "path")]).flatten()
    values = {role: _texts(file, table, name) for role, name in columns.items() if role != "path"}
    splits = read_splits(values.get("split", []))
    if unknown := [value for value, split in splits.items() if not split]:
        raise UserError(
            f"{path} has the split '{unknown[0]}', which isn't train, validation or test. Set "
            "`columns: {split: false}` to pass over that column."
        )
    if "" in values.get("domain", []):
        raise UserError(f"Some rows of {path} have no domain.")
    split_of_file = _split_of(path)
    for row, name in enumerate(table[source].to_pylist()):
        own = {role: column[row] for role, column in values.items()}
        yield Sample(
            own.get("domain", ONLY_DOMAIN),
            own["label"],
            PurePosixPath(name or "").name,
            splits[own["split"]] if splits else split_of_file,
            own.get("group") or None,
        )


def _split_of(path: Path) -> Split | None:
    """Of a file such as `test-00000-of-00002.parquet` or `test/0000.parquet`."""
    found = split_name(path.parent.name if path.stem.isdigit() else path.stem)
    return found.split if found else None


def _texts(file: Any, table: Any, column: str) -> list[str]:
    """A column's values, with numbers replaced by the names that the Hub stores beside them."""
    described = json.loads((file.schema_arrow.metadata or {}).get(b"huggingface", "{}"))
    names = described.get("info", {}).get("features", {}).get(column, {}).get("names")
    if column not in table.column_names or pa.types.is_nested(table[column].type):
        raise UserError(f"The column '{column}' has more than one value in each row.")
    # The Hub marks an unlabelled image with -1.
    return [
        "" if value in (None, -1) else str(names[value] if names else value).replace("/", "_")
        for value in table[column].to_pylist()
    ]

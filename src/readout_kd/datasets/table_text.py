"""The cells of a CSV, TSV or JSON Lines file, as text and exactly as written."""

import csv
import io
import json
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

from readout_kd.datasets.columns import required_columns_in
from readout_kd.datasets.reading import Columns
from readout_kd.errors import UserError

DELIMITERS = ",;\t| "
# A title or notes may stand above the header.
MAX_LINES_ABOVE = 50

Line = tuple[int, list[str]]


class Cells(NamedTuple):
    header: list[str]
    # Each with its line number, and as many cells as the header. None is empty.
    rows: list[Line]


def read_cells(content: bytes, suffix: str, chosen: Columns) -> Cells:
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise UserError(f"Line {line} isn't UTF-8 text. Save the table as 'CSV UTF-8'.") from None
    if "\0" in text:
        raise UserError("It isn't UTF-8 text. Save the table as 'CSV UTF-8'.")
    if not text.strip():
        raise UserError("The table is empty.")
    return _json_lines(text) if suffix == "jsonl" else _delimited(text, chosen)


def _delimited(text: str, chosen: Columns) -> Cells:
    delimiter, start = _find_header(text, chosen)
    lines = [line for line in _lines(text, delimiter, strict=True) if line[0] >= start]
    if not lines:
        raise UserError("The table is empty.")
    header = lines[0][1]
    if _has_no_header(header, chosen):
        header = [f"column {number + 1}" for number in range(len(header))]
    rows = []
    for number, cells in lines:
        if any(cells[len(header) :]):
            raise UserError(
                f"Line {number} has more cells than the {len(header)} columns: {cells}. Put quotes "
                f"around a value that holds {delimiter!r}."
            )
        if (padded := (cells + [""] * len(header))[: len(header)]) != header:
            rows.append((number, padded))
    return Cells(header, rows)


def _find_header(text: str, chosen: Columns) -> tuple[str, int]:
    """The delimiter and the line with which most of the required columns are named."""
    ranks = {}
    for delimiter in DELIMITERS:
        for number, cells in islice(_lines(text, delimiter, strict=False), MAX_LINES_ABOVE):
            named = required_columns_in(cells, chosen)
            named += len(cells) >= max(
                (n for n in chosen.values() if isinstance(n, int)), default=0
            )
            # A title's words may name columns too, so spaces are the last resort.
            ranks[delimiter, number] = named, len(cells) > 1, delimiter != " ", -number, len(cells)
    return max(ranks, key=ranks.__getitem__)


def _has_no_header(first: list[str], chosen: Columns) -> bool:
    """Where columns go by number, a first row whose path has a suffix is an image's."""
    path = chosen.get("path")
    return isinstance(path, int) and "." in "".join(first[path - 1 : path])


def _lines(text: str, delimiter: str, strict: bool) -> Iterator[Line]:
    # Without `strict`, a quotation mark that is never closed would swallow the rows after it.
    file = io.StringIO(text, newline="")
    reader = csv.reader(file, delimiter=delimiter, skipinitialspace=True, strict=strict)
    number = 1
    try:
        for cells in reader:
            if any(stripped := [cell.strip() for cell in cells]):
                yield number, stripped
            number = reader.line_num + 1
    except csv.Error as error:
        if strict:
            raise UserError(
                f"Line {number} can't be read: {error}. Check its quotation marks."
            ) from None


def _json_lines(text: str) -> Cells:
    records = {}
    for number, line in enumerate(io.StringIO(text, newline=None), 1):
        if not line.strip():
            continue
        try:
            records[number] = json.loads(line, parse_int=str, parse_float=str)
        except ValueError as error:
            raise UserError(f"Line {number} isn't JSON: {error}") from None
        if not isinstance(records[number], dict):
            raise UserError(f"Line {number} isn't a JSON object with a path and a label.")
    header = list({key: None for record in records.values() for key in record})
    rows = [(n, [_text(record.get(key)) for key in header]) for n, record in records.items()]
    return Cells(header, rows)


def _text(value: Any) -> str:
    """A list or an object keeps its line breaks, which no path or name may have."""
    if value is None or isinstance(value, str):
        return (value or "").strip()
    return json.dumps(value, indent=0)

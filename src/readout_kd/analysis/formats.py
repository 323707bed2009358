"""Tables as CSV, Markdown and LaTeX. Users' names stay plain text in each."""

import re
from pathlib import Path

from tabulate import tabulate  # type: ignore[import-untyped]

from readout_kd.analysis.latex import to_latex
from readout_kd.analysis.statistics import Estimate
from readout_kd.analysis.table import Table
from readout_kd.util.files import write_text
from readout_kd.util.spreadsheet import csv_text


def write_table(table: Table, folder: Path) -> None:
    for suffix, render in {"csv": to_csv, "md": to_markdown, "tex": to_latex}.items():
        write_text(folder / f"{table.name}.{suffix}", render(table))


def to_csv(table: Table) -> str:
    """An estimate takes three columns: its mean, its standard error and its number of seeds."""
    table = table.as_csv or table
    grouped = any(row.group for row in table.rows)
    columns: list[list[object]] = []
    if grouped:
        columns.append([table.group_heading, *(row.group for row in table.rows)])
    for index, heading in enumerate(table.columns):
        cells = [row.cells[index] for row in table.rows]
        columns.append(
            [heading, *(_rounded(c.mean if isinstance(c, Estimate) else c) for c in cells)]
        )
        estimates = [cell if isinstance(cell, Estimate) else None for cell in cells]
        if any(estimates):
            columns.append([f"{heading} se", *(e and _rounded(e.error) for e in estimates)])
            columns.append([f"{heading} seeds", *(e and len(e.values) for e in estimates)])
    return csv_text(zip(*columns, strict=True))


def _rounded(value: object) -> object:
    return round(value, 4) if isinstance(value, float) else value


def markdown_text(text: str) -> str:
    return re.sub(r"([\\`*_<>|\[\]$&~#])", r"\\\1", " ".join(text.split()))


def to_markdown(table: Table) -> str:
    rows = table.text_rows(markdown_text, bold="**%s**", heading="*%s*")
    grid = tabulate(
        rows,
        [markdown_text(column) for column in table.columns],
        tablefmt="pipe",
        colalign=["right" if numeric else "left" for numeric in table.numeric],
        disable_numparse=True,
    )
    above = [f"**{markdown_text(table.title)}**", *map(markdown_text, table.preface)]
    below = map(markdown_text, table.notes)
    return "\n\n".join([*above, *([grid] if rows else []), *below]) + "\n"

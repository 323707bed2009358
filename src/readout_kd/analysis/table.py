"""A table's content, apart from any format."""

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import groupby
from typing import NamedTuple

from readout_kd.analysis.statistics import Estimate

Cell = Estimate | str | int | float | None

MISSING = "–"


class Row(NamedTuple):
    group: str | None
    cells: list[Cell]
    bold: frozenset[int] = frozenset()

    @property
    def continues(self) -> bool:
        """Whether it is a further line about the row above."""
        return self.cells[0] == ""


@dataclass
class Table:
    # The file's name, without a suffix.
    name: str
    title: str
    columns: list[str]
    group_heading: str = "Teacher"
    rows: list[Row] = field(default_factory=list)
    # Shown above the table, and below it.
    preface: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    digits: int = 1
    # The same content, where programs need another layout than readers do.
    as_csv: Table | None = None

    def add(self, cells: list[Cell], group: str | None = None) -> None:
        assert len(cells) == len(self.columns)
        self.rows.append(Row(group, cells))

    @property
    def numeric(self) -> list[bool]:
        """For each column, whether it holds no text."""
        columns = range(len(self.columns))
        return [not any(isinstance(row.cells[i], str) for row in self.rows) for i in columns]

    def text_rows(self, escape: Callable[[str], str], bold: str, heading: str) -> list[list[str]]:
        """With a row above each group. `bold` and `heading` are markup around a `%s`."""
        lines = []
        for group, rows in groupby(self.rows, lambda row: row.group):
            if group:
                title = heading % escape(f"{self.group_heading}: {group}")
                lines.append([title, *[""] * (len(self.columns) - 1)])
            for row in rows:
                texts = (escape(cell_text(cell, self.digits)) for cell in row.cells)
                lines.append([bold % t if i in row.bold else t for i, t in enumerate(texts)])
        return lines

    def mark_best(self) -> None:
        """The highest mean in each column, as in the paper. It says nothing of significance."""
        for column in range(len(self.columns)):
            means = {
                index: round(cell.mean, 1)
                for index, row in enumerate(self.rows)
                if isinstance(cell := row.cells[column], Estimate) and cell.mean is not None
            }
            for index, mean in means.items():
                if len(means) > 1 and mean == max(means.values()):
                    self.rows[index] = self.rows[index]._replace(
                        bold=self.rows[index].bold | {column}
                    )


def cell_text(cell: Cell, digits: int = 1) -> str:
    match cell:
        case Estimate(mean=None) | None:
            return MISSING
        case Estimate():
            error = "" if cell.error is None else f" ± {cell.error:.{digits}f}"
            short = (
                f" ({len(cell.values)}/{cell.planned})" if len(cell.values) < cell.planned else ""
            )
            return f"{cell.mean:.{digits}f}{error}{short}"
        case int():
            return f"{cell:,}"
        case float():
            return f"{cell:.{digits}f}"
    return str(cell)

"""What all figures share: sizes that stay legible in print, and colour-blind-safe marks."""

import textwrap
from pathlib import Path
from typing import Any, NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from readout_kd.util.files import atomic

# Inches. A figure is drawn at the size that it would be printed.
COLUMN, PAGE = 3.3, 6.8
# Okabe and Ito's palette. Markers and dashes repeat what the colours say.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#808080")
MARKERS = "os^Dv<>x"
DASHES = ("-", "--", "-.", ":")
STYLE: Any = {
    "font.size": 8,
    "axes.titlesize": 8,
    "legend.fontsize": 7,
    "legend.frameon": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "lines.linewidth": 1.2,
    "lines.markersize": 3.5,
    "text.parse_math": False,
    "pdf.fonttype": 42,
}


class Plot(NamedTuple):
    name: str
    caption: str
    figure: Figure


def marks(index: int, joined: bool = True) -> dict[str, Any]:
    # Once the colours repeat, each gets another marker and dash than it had.
    shifted = index + index // len(COLOURS)
    return {
        "color": COLOURS[index % len(COLOURS)],
        "marker": MARKERS[shifted % len(MARKERS)],
        "linestyle": DASHES[shifted % len(DASHES)] if joined else "",
    }


def panels(count: int, extra_height: float = 0) -> tuple[Figure, list[Axes]]:
    """One or two panels stack in a column. More go in rows of two across the page."""
    columns = 1 if count <= 2 else 2
    rows = -(-count // columns)
    size = (COLUMN if columns == 1 else PAGE, 2.2 * rows + extra_height)
    figure = Figure(size, layout="constrained")
    grid = list(figure.subplots(rows, columns, squeeze=False).ravel())
    for unused in grid[count:]:
        unused.remove()
    return figure, grid[:count]


def legend_below(figure: Figure, entries: dict[str, Any], columns: int) -> None:
    # Passed by name, because matplotlib would leave out a label that starts with an underscore.
    figure.legend(list(entries.values()), list(entries), loc="outside lower center", ncols=columns)


def wrapped(text: str, width: int = 46) -> str:
    return textwrap.fill(text, width)


def save(plot: Plot, folder: Path) -> None:
    with atomic(folder / f"{plot.name}.png") as draft:
        plot.figure.savefig(draft, dpi=200)
    # The layout is settled now, and working it out again would double the time.
    plot.figure.set_layout_engine("none")
    with atomic(folder / f"{plot.name}.pdf") as draft:
        plot.figure.savefig(draft, metadata={"CreationDate": None})

"""Tables as CSV, Markdown and LaTeX. Users' names stay plain text in each."""

import re
import unicodedata
from collections.abc import Callable, Iterable
from itertools import groupby
from pathlib import Path

from readout_kd.analysis.statistics import Estimate
from readout_kd.analysis.table import Row, Table, cell_text
from readout_kd.util.files import write_text
from readout_kd.util.spreadsheet import csv_text

LATEX_SYMBOLS = {
    **{char: f"\\{char}" for char in "&%$#_{}"},
    **{char: f"{{{char}}}" for char in "[]*-`'"},  # Else a row's option, or part of a ligature.
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "±": r"$\pm$",
    "×": r"$\times$",
    "–": "--",
    "μ": r"$\mu$",
    "ς": r"$\varsigma$",
    "τ": r"$\tau$",
    **{"ß": r"\ss{}", "ø": r"\o{}", "Ø": r"\O{}", "æ": r"\ae{}", "Æ": r"\AE{}"},
    **{"œ": r"\oe{}", "Œ": r"\OE{}", "ł": r"\l{}", "Ł": r"\L{}"},
}
LATEX_ACCENTS = dict(
    zip(
        "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327",
        "`'^~=u.\"rHvc",
        strict=True,
    )
)
LATEX_DOCUMENT = r"""\documentclass{article}
\usepackage[a4paper,landscape,margin=15mm]{geometry}
\usepackage{booktabs}
\begin{document}
%s
\end{document}
"""


def write_table(table: Table, folder: Path) -> None:
    for suffix, render in {"csv": to_csv, "md": to_markdown, "tex": to_latex}.items():
        write_text(folder / f"{table.name}.{suffix}", render(table))


def to_csv(table: Table) -> str:
    """An estimate takes three columns: its mean, its standard error and its number of seeds."""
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
    def line(cells: Iterable[str]) -> str:
        return f"| {' | '.join(cells)} |"

    width = len(table.columns)
    lines = [
        line(map(markdown_text, table.columns)),
        line("--:" if table.is_numeric(column) else ":--" for column in range(width)),
    ]
    for group, rows in groupby(table.rows, lambda row: row.group):
        if group:
            lines.append(
                line([f"*{table.group_heading}: {markdown_text(group)}*", *[""] * (width - 1)])
            )
        lines += [line(_styled(row, markdown_text, "**%s**")) for row in rows]
    above = [f"**{markdown_text(table.title)}**", *map(markdown_text, table.preface)]
    return "\n\n".join([*above, "\n".join(lines), *map(markdown_text, table.notes)]) + "\n"


def latex_text(text: str) -> str:
    """ASCII only, so that it compiles under any preamble. Other scripts show as code points."""

    def escaped(char: str) -> str:
        base, *marks = list(unicodedata.normalize("NFD", char))
        if char in LATEX_SYMBOLS or " " <= char <= "~":
            return LATEX_SYMBOLS.get(char, char)
        if base.isascii() and base.isalpha() and len(marks) == 1 and marks[0] in LATEX_ACCENTS:
            return f"\\{LATEX_ACCENTS[marks[0]]}{{{base}}}"
        return f"{{[}}U+{ord(char):04X}{{]}}"

    return "".join(map(escaped, unicodedata.normalize("NFC", " ".join(text.split()))))


def to_latex(table: Table) -> str:
    """It needs the booktabs package."""

    def line(cells: Iterable[str]) -> str:
        return " & ".join(cells) + r" \\"

    def paragraphs(texts: list[str]) -> list[str]:
        return [rf"\par\smallskip{{\footnotesize\raggedright {latex_text(t)}\par}}" for t in texts]

    width = len(table.columns)
    alignment = "".join("r" if table.is_numeric(column) else "l" for column in range(width))
    body = []
    for group, rows in groupby(table.rows, lambda row: row.group):
        body.append(r"\midrule")
        if group:
            heading = latex_text(f"{table.group_heading}: {group}")
            body.append(line([rf"\multicolumn{{{width}}}{{l}}{{\emph{{{heading}}}}}"]))
        body += [line(_styled(row, latex_text, r"\textbf{%s}")) for row in rows]
    caption = latex_text(re.sub(r"^Table \d+\. ", "", table.title))
    lines = [
        *(r"\begin{table}[htbp]", r"\centering\small", rf"\caption{{{caption}}}"),
        *paragraphs(table.preface),
        *(r"\smallskip", rf"\begin{{tabular}}{{{alignment}}}", r"\toprule"),
        line(map(latex_text, table.columns)),
        *(*body, r"\bottomrule", r"\end{tabular}"),
        *paragraphs(table.notes),
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def latex_document(tables: Iterable[Table]) -> str:
    """One page for each table, under the paper's numbers."""
    pages = []
    for table in tables:
        number = re.match(r"Table (\d+)", table.title)
        label = number[1] if number else r"\unskip"
        pages.append(rf"\renewcommand{{\thetable}}{{{label}}}\input{{{table.name}}}\clearpage")
    return LATEX_DOCUMENT % "\n".join(pages)


def _styled(row: Row, escape: Callable[[str], str], bold: str) -> list[str]:
    texts = [escape(cell_text(cell)) for cell in row.cells]
    return [bold % text if column in row.bold else text for column, text in enumerate(texts)]

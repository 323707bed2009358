"""Tables as LaTeX. They need the booktabs package, and nothing else of a preamble."""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import replace

import pandas as pd
from pylatexenc import latexencode  # type: ignore[import-untyped]

from readout_kd.analysis.table import Row, Table

# Latin, Greek, dashes and quotes. pylatexenc's commands for other scripts need packages.
ALPHABETS = (*range(0x180), *range(0x391, 0x3CA), *range(0x2010, 0x2027), ord("−"))
NOT_IN_DEFAULT_FONTS = "«»ÐðÞþĄąĐđĘęĦħĮįĸŉŊŋŦŧŲųΰ‑‚„"
SYMBOLS = {
    **{
        point: command
        for point, command in latexencode.get_builtin_uni2latex_dict().items()
        if point in ALPHABETS and chr(point) not in NOT_IN_DEFAULT_FONTS
    },
    # pylatexenc leaves these, though they can be read as a row's option or join in a ligature.
    **{ord(char): f"{{{char}}}" for char in "[]*-`'"},
    0x7F: "",  # The one control character that it lets through.
    ord("|"): r"\textbar",
    ord('"'): r"\texttt{\char34}",
}
ENCODER = latexencode.UnicodeToLatexEncoder(
    conversion_rules=[latexencode.UnicodeToLatexConversionRule(latexencode.RULE_DICT, SYMBOLS)],
    unknown_char_policy="unihex",
    unknown_char_warning=False,
)
ROWS_PER_PAGE = 28
DOCUMENT = r"""\documentclass{article}
\usepackage[a4paper,landscape,margin=15mm]{geometry}
\usepackage{booktabs}
\begin{document}
%s
\end{document}
"""


def latex_text(text: str) -> str:
    """ASCII only. A character that LaTeX's default fonts lack shows as its code point."""
    return str(ENCODER.unicode_to_latex(unicodedata.normalize("NFC", " ".join(text.split()))))


def to_latex(table: Table) -> str:
    """A float can't break across pages, so a long table takes several, under one number."""
    parts: list[list[Row]] = [[]]
    for row in table.rows:
        if len(parts[-1]) >= ROWS_PER_PAGE and not row.continues:
            parts.append([])
        parts[-1].append(row)
    later = replace(table, title=f"{table.title} (continued)")
    floats = [_float(replace(later if i else table, rows=rows)) for i, rows in enumerate(parts)]
    return "\\addtocounter{table}{-1}\n".join(floats)


def _float(table: Table) -> str:
    def paragraphs(texts: list[str]) -> list[str]:
        return [rf"\par\smallskip{{\footnotesize\raggedright {latex_text(t)}\par}}" for t in texts]

    rows = table.text_rows(
        latex_text, bold=r"\textbf{%s}", heading=r"\addlinespace\rlap{\emph{%s}}"
    )
    frame = pd.DataFrame(rows, columns=[latex_text(column) for column in table.columns])
    alignment = "".join("r" if numeric else "l" for numeric in table.numeric)
    caption = latex_text(re.sub(r"^Table \d+\. ", "", table.title))
    # Styler writes the tabular only: its own float has no place for text above and below.
    lines = [
        *(r"\begin{table}[htbp]", r"\centering\small", rf"\caption{{{caption}}}"),
        *paragraphs(table.preface),
        r"\smallskip",
        frame.style.hide().to_latex(column_format=alignment, hrules=True).rstrip(),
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
    return DOCUMENT % "\n".join(pages)

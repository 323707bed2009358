"""Everything that people read, from whatever results exist."""

from pathlib import Path
from typing import Any

from matplotlib import rc_context

from readout_kd.analysis.claims import claims_table
from readout_kd.analysis.comparison import comparison_tables
from readout_kd.analysis.figures.curves import learning_curves, readouts_figure
from readout_kd.analysis.figures.forest import forest_figure
from readout_kd.analysis.figures.roc import roc_figure
from readout_kd.analysis.figures.style import STYLE, save
from readout_kd.analysis.figures.sweeps import sweep_figures
from readout_kd.analysis.figures.weights import weights_figure
from readout_kd.analysis.final import final_tables
from readout_kd.analysis.formats import write_table
from readout_kd.analysis.latex import latex_document
from readout_kd.analysis.page import render_page
from readout_kd.analysis.paper_tables import not_a_reproduction, paper_tables
from readout_kd.analysis.results import Results
from readout_kd.config.experiment import read_experiment
from readout_kd.errors import UserError
from readout_kd.plan.grid import config_record
from readout_kd.util.files import write_text
from readout_kd.util.progress import log
from readout_kd.util.spreadsheet import csv_text

FIGURES = (
    forest_figure,
    roc_figure,
    weights_figure,
    learning_curves,
    readouts_figure,
    sweep_figures,
)
RUN_COLUMNS = (
    "dataset",
    "held_out",
    "seed",
    "role",
    "model",
    "method",
    "teacher",
    "val_acc",
    "test_acc",
    "seconds",
)
MAX_PROBLEMS_LOGGED = 20
# What an earlier report may have left. Other files in these folders are the user's.
OWN_FILES = (
    *(
        f"tables/{name}.{suffix}"
        for name in ("table[0-9][0-9]", "published_*", "final_models")
        for suffix in ("csv", "md", "tex")
    ),
    *(
        f"figures/{name}.{suffix}"
        for name in (
            "figure2_forecaster_roc",
            "figure3_weights",
            "learning_curves",
            "readouts_by_depth",
            "paired_differences",
            "sweep_*",
        )
        for suffix in ("pdf", "png")
    ),
)


def write_report(config: dict[str, Any]) -> None:
    results = Results(read_experiment(config))
    root = results.plan.root
    if not results.datasets.descriptions and not results.records:
        raise UserError(f"{root} holds no results. Is this the config that they were made with?")
    write_text(root / "summary/runs.csv", _runs_csv(results))

    claims, tables = claims_table(results), [*final_tables(results), *paper_tables(results)]
    claims.preface[:0] = [*results.status.notices, *not_a_reproduction(results)]
    comparisons = list(comparison_tables(results))
    every_table = [claims, *tables, *comparisons]
    for table in every_table:
        write_table(table, root / "tables")
    write_text(root / "tables/all.tex", latex_document(every_table))

    with rc_context(STYLE):
        plots = [plot for draw in FIGURES for plot in draw(results)]
        for plot in plots:
            save(plot, root / "figures")
    _remove_leftovers(root, {table.name for table in every_table} | {plot.name for plot in plots})

    write_text(
        root / "report.html", render_page(results, config, claims, tables, comparisons, plots)
    )
    write_text(*config_record(results.experiment))
    for notice in results.status.notices:
        log.warning("%s", notice)
    for reason, items in results.problems().items():
        more = ["… and more, listed in the report"] * (len(items) > MAX_PROBLEMS_LOGGED)
        log.warning("\n  ".join([f"{reason} ({len(items)}):", *items[:MAX_PROBLEMS_LOGGED], *more]))
    log.info("Wrote %s", root / "report.html")


def _runs_csv(results: Results) -> str:
    """A run that failed has a row with no accuracies. A run with no record has none."""
    rows: list[tuple[object, ...]] = [RUN_COLUMNS]
    for spec, record in results.records.items():
        # A teacher's label is its model's name, unless the config has that model twice.
        model, teacher = (
            (spec.teacher, None) if spec.role == "teacher" else (spec.model, spec.teacher)
        )
        scores = [
            None if score is None else round(score, 4)
            for score in (record.val_acc, record.test_acc)
        ]
        fold = spec.fold
        rows.append(
            (
                fold.dataset,
                fold.held_out,
                fold.seed,
                spec.role,
                model,
                spec.name,
                teacher,
                *scores,
                record.seconds,
            )
        )
    return csv_text(rows)


def _remove_leftovers(root: Path, written: set[str]) -> None:
    for pattern in OWN_FILES:
        for path in root.glob(pattern):
            if path.stem not in written:
                path.unlink()

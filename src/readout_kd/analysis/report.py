"""Everything that people read, from whatever results exist."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from matplotlib import rc_context

from readout_kd.analysis.beside_paper import published_tables
from readout_kd.analysis.claims import claims_table
from readout_kd.analysis.comparisons import comparison_tables
from readout_kd.analysis.figures.curves import learning_curves, readouts_figure
from readout_kd.analysis.figures.forest import forest_figure, ladder_figure
from readout_kd.analysis.figures.roc import roc_figure
from readout_kd.analysis.figures.style import STYLE, save
from readout_kd.analysis.figures.sweeps import sweep_figures
from readout_kd.analysis.figures.weights import weights_figure
from readout_kd.analysis.final import final_tables
from readout_kd.analysis.forecaster_table import forecaster_tables
from readout_kd.analysis.formats import write_table
from readout_kd.analysis.ladder import ladder_tables
from readout_kd.analysis.latex import latex_document
from readout_kd.analysis.oracle import oracle_tables
from readout_kd.analysis.page import render_page
from readout_kd.analysis.paper_tables import paper_tables, teacher_domain_tables
from readout_kd.analysis.results import Results
from readout_kd.config.experiment import read_experiment
from readout_kd.errors import UserError
from readout_kd.plan.grid import config_record
from readout_kd.util.files import write_text
from readout_kd.util.fonts import fonts_for
from readout_kd.util.progress import log
from readout_kd.util.spreadsheet import csv_text

FIGURES = (
    forest_figure,
    ladder_figure,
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
LATER_SCORES = ("steady_val_acc", "steady_test_acc", "oracle_val_acc", "oracle_test_acc")
MAX_PROBLEMS_LOGGED = 20
# What an earlier report may have left. Other files in these folders are the user's.
OWN_FILES = (
    *(
        f"tables/{name}.{suffix}"
        for name in (
            "table[0-9][0-9]",
            "published_*",
            "final_models",
            "forecaster",
            "ladder",
            "comparisons",
            "teachers_*@*",
            "oracle_selection_*",
        )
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
            "ladder",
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

    sections = {
        "claims": [claims_table(results), *forecaster_tables(results)],
        "comparisons": [*ladder_tables(results), *comparison_tables(results)],
        "tables": [*final_tables(results), *paper_tables(results), *teacher_domain_tables(results)],
        "published": [*published_tables(results)],
        "oracle": [*oracle_tables(results)],
    }
    tables = [table for section in sections.values() for table in section]
    for table in tables:
        write_table(table, root / "tables")
    write_text(root / "tables/all.tex", latex_document(tables))

    with rc_context(STYLE), fonts_for(_names_drawn(results)):
        plots = [plot for draw in FIGURES for plot in draw(results)]
        for plot in plots:
            save(plot, root / "figures")
    written = {f"tables/{t.name}" for t in tables} | {f"figures/{plot.name}" for plot in plots}
    _remove_leftovers(root, written)

    write_text(root / "report.html", render_page(results, config, sections, plots))
    write_text(*config_record(results.experiment))
    for notice in results.status.notices:
        log.warning("%s", notice)
    for reason, items in results.problems().items():
        more = ["… and more, listed in the report"] * (len(items) > MAX_PROBLEMS_LOGGED)
        log.warning("\n  ".join([f"{reason} ({len(items)}):", *items[:MAX_PROBLEMS_LOGGED], *more]))
    log.info("Wrote %s", root / "report.html")


def _names_drawn(results: Results) -> list[str]:
    datasets = results.datasets.names
    sources = (domain for dataset in datasets for domain in results.sources(dataset))
    return [*datasets, *sources, *results.teachers, *(e.label for e in results.experiment.methods)]


def _runs_csv(results: Results) -> str:
    """A run that failed has a row with no accuracies. A run with no record has none."""
    rows: list[Sequence[object]] = [[*RUN_COLUMNS, *LATER_SCORES, "tested_on", "network"]]
    for spec, record in results.records.items():
        # A teacher's label is its model's name, unless the config has that model twice.
        model, teacher = (
            (spec.teacher, None) if spec.role == "teacher" else (spec.model, spec.teacher)
        )
        fold = spec.fold
        scores = [getattr(record, name) for name in ("val_acc", "test_acc", *LATER_SCORES)]
        val, test, *later = (None if score is None else round(score, 4) for score in scores)
        run = [fold.dataset, fold.held_out, fold.seed, spec.role, model, spec.name, teacher]
        tested_on = None if test is None else results.fold_scope(fold).label
        rows.append([*run, val, test, record.seconds, *later, tested_on, spec.model])
    return csv_text(rows)


def _remove_leftovers(root: Path, written: set[str]) -> None:
    for pattern in OWN_FILES:
        for path in root.glob(pattern):
            if f"{path.parent.name}/{path.stem}" not in written:
                path.unlink()

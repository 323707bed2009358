"""Everything that people read, from whatever results exist."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from matplotlib import rc_context

from readout_kd.analysis.assessment import Assessment, assessments
from readout_kd.analysis.assessment_tables import TABLE_NAMES, assessment_tables
from readout_kd.analysis.beside_paper import published_tables
from readout_kd.analysis.claims import claims_table
from readout_kd.analysis.comparisons import comparison_tables
from readout_kd.analysis.figures.curves import learning_curves, readouts_figure
from readout_kd.analysis.figures.errors import FIGURE_NAMES, error_figures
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
from readout_kd.analysis.page import AssessedPart, render_page
from readout_kd.analysis.paper_tables import paper_tables, teacher_domain_tables
from readout_kd.analysis.results import Results
from readout_kd.analysis.summary import summary_lines
from readout_kd.analysis.table import Table
from readout_kd.config.experiment import read_experiment
from readout_kd.datasets.builtin import BUILT_IN
from readout_kd.errors import UserError
from readout_kd.plan.grid import config_record
from readout_kd.plan.products import REPORT, SUMMARY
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
            *(f"{name}_*" for name in TABLE_NAMES),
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
            *(f"{name}_*" for name in FIGURE_NAMES),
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
    found = assessments(results)
    with rc_context(STYLE), fonts_for(_names_drawn(results, found)):
        plots = [plot for draw in FIGURES for plot in draw(results)]
        assessed = [
            AssessedPart(own, assessment_tables(results, own), error_figures(results, own))
            for own in found
        ]
        all_plots = [*plots, *(plot for part in assessed for plot in part.plots.values())]
        for plot in all_plots:
            save(plot, root / "figures")
    tables = [table for section in sections.values() for table in section]
    tables += [table for part in assessed for table in part.tables.values()]
    for table in tables:
        write_table(table, root / "tables")
    write_text(root / "tables/all.tex", latex_document(tables))
    written = {f"tables/{t.name}" for t in tables} | {f"figures/{p.name}" for p in all_plots}
    _remove_leftovers(root, written)

    if not _is_about_paper(results, sections["claims"][0]):
        # One seed gives no verdicts, and the assessment has every entry's score.
        compared = len(results.experiment.seeds) > 1 or results.experiment.compare
        sections = {
            "comparisons": sections["comparisons"] if compared else [],
            "tables": [*final_tables(results)] if results.experiment.final is True else [],
        }
    write_text(root / REPORT, render_page(results, config, sections, plots, assessed))
    lines = [*results.status.notices, *summary_lines(results, found)]
    write_text(root / SUMMARY, "".join(f"{line}\n" for line in lines))
    write_text(*config_record(results.experiment))
    for notice in results.status.notices:
        log.warning("%s", notice)
    for reason, items in results.problems().items():
        more = ["… and more, listed in the report"] * (len(items) > MAX_PROBLEMS_LOGGED)
        log.warning("\n  ".join([f"{reason} ({len(items)}):", *items[:MAX_PROBLEMS_LOGGED], *more]))
    log.info("Wrote %s", root / REPORT)


def _is_about_paper(results: Results, claims: Table) -> bool:
    """Whether it tests a claim, or has a dataset for which nobody is making a model to use."""
    experiment = results.experiment
    benchmarked = not experiment.final and any(name in BUILT_IN for name in results.datasets.names)
    return bool(claims.rows) or benchmarked or not experiment.methods


def _names_drawn(results: Results, assessed: list[Assessment]) -> list[str]:
    datasets = results.datasets.names
    sources = (domain for dataset in datasets for domain in results.sources(dataset))
    labels = (entry.label for entry in results.experiment.methods)
    classes = (name for found in assessed for name in found.classes)
    return [*datasets, *sources, *results.teachers, *labels, *classes]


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

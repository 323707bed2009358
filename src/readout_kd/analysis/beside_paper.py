"""Our figures beside the published ones, cell by cell."""

from collections.abc import Iterator

from readout_kd.analysis import published as paper
from readout_kd.analysis.paper_tables import (
    by_domain,
    dataset_heading,
    domain_headings,
    seeds_note,
    students_of,
)
from readout_kd.analysis.results import Results, Series, dataset_title
from readout_kd.analysis.scope import Scope
from readout_kd.analysis.statistics import Estimate, estimate, measured
from readout_kd.analysis.table import Cell, Table
from readout_kd.spec.entries import entry_of
from readout_kd.util.names import slug

VLCS_NOTE = (
    "The paper heads its columns C, S, L and V, and they are matched by letter. Its figures "
    "suggest that S and L are swapped, since LabelMe is normally the lowest."
)


def published_tables(results: Results) -> Iterator[Table]:
    """Only for the paper's own datasets and source domains, so the demo has none."""
    shifted = results.pools.get(Scope.NEW_DOMAIN, [])
    datasets = [name for name in shifted if name in paper.DATASETS and not results.sources(name)]
    for teacher in results.teachers_or_none if datasets else []:
        tables = [_students(results, dataset, teacher) for dataset in datasets]
        tables += [_teachers(results, datasets, teacher)] if teacher else []
        yield from (table for table in tables if table.rows)


def _students(results: Results, dataset: str, teacher: str | None) -> Table:
    theirs = paper.nearest_teacher(results, teacher)
    table = Table(
        f"published_{dataset}" + (f"_{slug(teacher)}" if teacher else ""),
        f"{dataset_title(dataset)} students"
        + (f" of {teacher}" if teacher else "")
        + " on a new domain, ours and published",
        ["Method", "Source", *domain_headings(results, dataset)],
        preface=[_protocol(paper.departures(results, dataset, teacher))],
        notes=[seeds_note(results), *[VLCS_NOTE] * (dataset == "vlcs")],
    )
    for series in students_of(results, teacher):
        method = results.method(series)
        if series == results.student(method, teacher):
            figures = [
                paper.published("student", method, theirs, dataset, domain)
                for domain in results.held_out(dataset)
            ]
            average = _average(results, "student", method, theirs, dataset)
            ours = by_domain(results, measured(results, series), dataset)
            _add(table, results, series, ours, [*figures, average])
    return table


def _teachers(results: Results, datasets: list[str], teacher: str) -> Table:
    theirs = paper.nearest_teacher(results, teacher)
    departures = {
        d: None for dataset in datasets for d in paper.departures(results, dataset, teacher)
    }
    table = Table(
        f"published_teachers_{slug(teacher)}",
        f"{teacher} teachers on a new domain, ours and published ({paper.TEACHERS[theirs]})",
        ["Algorithm", "Source", *(dataset_heading(results, name) for name in datasets)],
        preface=[_protocol(list(departures))],
        notes=[seeds_note(results)],
    )
    for series in results.series("teacher", teacher):
        ours: list[Cell] = [
            estimate(results, measured(results, series), [name]) for name in datasets
        ]
        figures = [
            _average(results, "teacher", results.method(series), theirs, d) for d in datasets
        ]
        _add(table, results, series, ours, figures)
    return table


def _average(results: Results, role: str, method: str, teacher: str, dataset: str) -> float | None:
    """The paper's covers every domain, so it isn't set beside an average of some."""
    if results.is_partial(dataset):
        return None
    return paper.published(role, method, teacher, dataset, paper.AVERAGE)


def _add(
    table: Table, results: Results, series: Series, ours: list[Cell], theirs: list[float | None]
) -> None:
    if not any(theirs):
        return
    means = [cell.mean if isinstance(cell, Estimate) else None for cell in ours]
    gaps = [None if a is None or b is None else a - b for a, b in zip(means, theirs, strict=True)]
    title = results.title(series)
    table.add([title, "ours", *ours])
    table.add([entry_of(results.method(series)).title, "published", *theirs])
    table.add([title, "difference", *gaps])


def _protocol(departures: list[str]) -> str:
    always = "validation images not augmented"
    return f"Differences from the paper's protocol: {'; '.join([*departures, always])}."

"""Tables 1 to 13. Each keeps the paper's number for its dataset and teacher where it can."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import count, product

from readout_kd.analysis import published as paper
from readout_kd.analysis.results import Datasets, Results, Series, dataset_title
from readout_kd.analysis.scope import Scope
from readout_kd.analysis.statistics import Measure, estimate, measured
from readout_kd.analysis.table import Cell, Table
from readout_kd.analysis.teacher_notes import teacher_notes
from readout_kd.plan.grid import TeacherFold
from readout_kd.spec.entries import entry_of
from readout_kd.spec.settings import Fold
from readout_kd.util.names import slug

FIRST_EXTRA_NUMBER = 14


def paper_tables(results: Results) -> list[Table]:
    names = results.datasets.names
    datasets = _slots(names, names, paper.DATASETS)
    models = [paper.paper_teacher(teacher.model) for teacher in results.experiment.teachers]
    teachers = _slots(results.teachers, models, list(paper.TEACHERS))
    extra = count(FIRST_EXTRA_NUMBER)
    tables = {2: dataset_table(results.datasets), 3: _main_table(results)}
    for teacher, slot in teachers.items():
        number = 4 + slot if slot < 2 else next(extra)
        tables[number] = _teacher_table(results, number, teacher)
    if results.experiment.methods:
        places: list[tuple[str | None, int]] = [*teachers.items()] or [(None, 0)]
        for (label, slot), (dataset, place) in product(places, datasets.items()):
            number = 6 + 4 * slot + place if slot < 2 and place < 4 else next(extra)
            rows = students_of(results, label)
            tables[number] = _domain_table(results, number, dataset, label, rows)
    if teachers:
        teacher, dataset = (
            min(teachers, key=teachers.__getitem__),
            min(datasets, key=datasets.__getitem__),
        )
        taught = [
            s for s in results.series("student", teacher) if entry_of(results.method(s)).distils
        ]
        if taught:
            tables[1] = _domain_table(results, 1, dataset, teacher, taught, "Ablation on ")
    for number, table in tables.items():
        if number != 2:
            table.mark_best()
            table.notes.insert(0, seeds_note(results))
            table.preface += not_a_reproduction(results)
    return [tables[number] for number in sorted(tables)]


def dataset_table(datasets: Datasets) -> Table:
    table = _numbered(2, "Dataset statistics", ["Dataset", "Domains", "Instances", "Labels"])
    for name in datasets.names:
        found = datasets.descriptions.get(name)
        sizes = (
            [len(found["counts"]), found["images"], len(found["classes"])] if found else [None] * 3
        )
        table.add([dataset_title(name), *sizes])
    return table


def students_of(results: Results, teacher: str | None) -> list[Series]:
    return results.series("student", None) + (results.series("student", teacher) if teacher else [])


def spread_note(results: Results) -> str:
    seeds = len(results.experiment.seeds)
    spread = (
        f"Mean ± standard error over {seeds} seeds" if seeds > 1 else "One seed, so no error bars"
    )
    partial = " (k/n) marks a cell with only k complete seeds." if seeds > 1 else ""
    return (
        f"{spread}. An average needs every one of its folds; – marks a cell with a run "
        f"missing.{partial}"
    )


def seeds_note(results: Results) -> str:
    return f"{spread_note(results)} Checkpoints are chosen by same-domain validation."


def pool_notes(results: Results, datasets: Sequence[str] | None = None) -> list[str]:
    """What the scores of `datasets`, or of all, are on, where that isn't the paper's protocol."""
    notes = []
    for name in datasets or results.datasets.names:
        if sources := results.sources(name):
            notes.append(f"{dataset_title(name)}: trained only on {', '.join(sources)}.")
        if (scope := results.scope(name)) is not Scope.NEW_DOMAIN:
            notes.append(f"{dataset_title(name)}: no domain is held out. {scope.caveat}")
    return notes


def own_settings_note(results: Results, methods: Iterable[str]) -> str:
    """For the caption of one of the paper's figures, where other entries had to stand in."""
    labels = [
        series.label
        for method in methods
        if not results.paper_entry(method, None) and (series := results.student(method, None))
    ]
    return f" Not at the paper's settings: {', '.join(labels)}." if labels else ""


def not_a_reproduction(results: Results) -> list[str]:
    if set(results.datasets.names) & set(paper.DATASETS):
        return []
    return ["This is not a reproduction of the paper: it uses none of the paper's datasets."]


def dataset_heading(results: Results, dataset: str, text: str | None = None) -> str:
    remarks = []
    if sources := results.sources(dataset):
        remarks.append(f"from {sources[0] if len(sources) == 1 else f'{len(sources)} sources'}")
    if results.is_partial(dataset):
        held_out, domains = results.held_out(dataset), results.datasets.domains[dataset]
        remarks.append(f"{len(held_out)} of {len(domains)} domains")
    return (text or dataset_title(dataset)) + (f" ({', '.join(remarks)})" if remarks else "")


def by_domain(results: Results, measure: Measure, dataset: str) -> list[Cell]:
    domains = [*results.held_out(dataset), None]
    return [estimate(results, measure, [dataset], domain) for domain in domains]


def domain_headings(results: Results, dataset: str) -> list[str]:
    if (scope := results.scope(dataset)) is not Scope.NEW_DOMAIN:
        return [scope.label.capitalize()]
    return [*results.held_out(dataset), dataset_heading(results, dataset, "Avg.")]


def _slots(
    names: Sequence[str], kinds: Sequence[str | None], paper_order: Sequence[str]
) -> dict[str, int]:
    """The paper's own take their usual places, and others the places that are left."""
    slots: dict[str, int] = {}
    for name, kind in zip(names, kinds, strict=True):
        if kind in paper_order and paper_order.index(kind) not in slots.values():
            slots[name] = paper_order.index(kind)
    free = (slot for slot in count() if slot not in slots.values())
    return {name: slots[name] if name in slots else next(free) for name in names}


def _numbered(number: int, title: str, columns: list[str]) -> Table:
    return Table(f"table{number:02}", f"Table {number}. {title}", columns)


def _dataset_columns(results: Results) -> list[tuple[str, list[str]]]:
    """Each heading with its datasets. An average never mixes scopes."""
    columns = []
    for scope, names in results.pools.items():
        remark = "" if scope is Scope.NEW_DOMAIN else f" ({scope.label})"
        columns += [(dataset_heading(results, name) + remark, [name]) for name in names]
        if any(map(results.is_partial, names)):
            remark = " (some domains)"
        if scope is Scope.NEW_DOMAIN or len(names) > 1:
            columns.append((f"Avg.{remark}", names))
    return columns


def _by_dataset(results: Results, measure: Measure) -> Iterator[Cell]:
    return (estimate(results, measure, names) for _, names in _dataset_columns(results))


def _overview(results: Results, number: int, subject: str, first_columns: list[str]) -> Table:
    scope = f" {results.first_pool[0].phrase}" if len(results.pools) == 1 else ""
    headings = [heading for heading, _ in _dataset_columns(results)]
    table = _numbered(number, f"Accuracy (%) of {subject}{scope}", [*first_columns, *headings])
    if len(results.pools) > 1:
        table.preface.append("Scores are on a new domain, unless their heading says same-domain.")
    table.notes += pool_notes(results)
    return table


def _main_table(results: Results) -> Table:
    table = _overview(results, 3, "the students", ["Method", "Arch."])
    for teacher in [None, *results.teachers]:
        for series in results.series("student", teacher):
            scores = _by_dataset(results, measured(results, series))
            table.add([results.title(series), results.experiment.student.model, *scores], teacher)
    table.notes += teacher_notes(results, results.teachers, results.datasets.names)
    return table


def _teacher_rows(results: Results, teacher: str) -> Iterator[tuple[str, Measure]]:
    def selected(fold: Fold) -> float | None:
        teacher_fold = TeacherFold(fold, teacher)
        settled = all(spec in results.records for spec in results.plan.candidates[teacher_fold])
        winner = results.status.winner(teacher_fold)
        return results.score(winner) if settled and winner else None

    for series in results.series("teacher", teacher):
        yield results.title(series), measured(results, series)
    yield "The teacher used", selected


def _teacher_table(results: Results, number: int, teacher: str) -> Table:
    table = _overview(results, number, f"{teacher} teachers", ["Algorithm"])
    for title, measure in _teacher_rows(results, teacher):
        table.add([title, *_by_dataset(results, measure)])
    table.notes += teacher_notes(results, [teacher], results.datasets.names)
    return table


def teacher_domain_tables(results: Results) -> Iterator[Table]:
    """The paper gives its teachers by dataset only, so these have no number."""
    for teacher, dataset in product(results.teachers, results.pools.get(Scope.NEW_DOMAIN, [])):
        table = Table(
            f"teachers_{slug(dataset)}@{slug(teacher)}",
            f"{dataset_title(dataset)}: accuracy (%) of {teacher} teachers on a new domain",
            ["Algorithm", *domain_headings(results, dataset)],
            notes=[seeds_note(results), *pool_notes(results, [dataset])],
        )
        table.notes += teacher_notes(results, [teacher], [dataset])
        for title, measure in _teacher_rows(results, teacher):
            table.add([title, *by_domain(results, measure, dataset)])
        table.mark_best()
        yield table


def _domain_table(
    results: Results,
    number: int,
    dataset: str,
    teacher: str | None,
    rows: list[Series],
    lead: str = "",
) -> Table:
    scope, taught = results.scope(dataset), f", teacher {teacher}" if teacher else ""
    title = f"{lead}{dataset_title(dataset)}: accuracy (%) {scope.phrase}{taught}"
    table = _numbered(number, title, ["Method", *domain_headings(results, dataset)])
    for series in rows:
        table.add([results.title(series), *by_domain(results, measured(results, series), dataset)])
    table.notes += pool_notes(results, [dataset])
    table.notes += teacher_notes(results, [teacher], [dataset])
    return table

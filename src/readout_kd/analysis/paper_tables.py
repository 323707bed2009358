"""Tables 1 to 13. Each keeps the paper's number for its dataset and teacher where it can."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import count, product

from readout_kd.analysis import published as paper
from readout_kd.analysis.results import Datasets, Results, Series, dataset_title
from readout_kd.analysis.statistics import Measure, estimate, measured
from readout_kd.analysis.table import Cell, Table
from readout_kd.plan.grid import TeacherFold
from readout_kd.spec.entries import entry_of
from readout_kd.spec.settings import Fold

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
            tables[1] = _domain_table(results, 1, dataset, teacher, taught, "Ablation: held-out")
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


def seeds_note(results: Results) -> str:
    seeds = len(results.experiment.seeds)
    spread = (
        f"Mean ± standard error over {seeds} seeds" if seeds > 1 else "One seed, so no error bars"
    )
    partial = " (k/n) marks a cell with only k complete seeds." if seeds > 1 else ""
    return (
        f"{spread}. Checkpoints are chosen by source validation. An average needs every one of "
        f"its folds; – marks a cell with a run missing.{partial}"
    )


def not_a_reproduction(results: Results) -> list[str]:
    if set(results.datasets.names) & set(paper.DATASETS):
        return []
    return ["This is not a reproduction of the paper: it uses none of the paper's datasets."]


def dataset_heading(results: Results, dataset: str, text: str | None = None) -> str:
    text = text or dataset_title(dataset)
    if not results.is_partial(dataset):
        return text
    held_out, domains = results.plan.held_out[dataset], results.datasets.domains[dataset]
    return f"{text} ({len(held_out)} of {len(domains)} domains)"


def by_domain(results: Results, series: Series, dataset: str) -> list[Cell]:
    measure = measured(results, series)
    domains = [*results.plan.held_out.get(dataset, []), None]
    return [estimate(results, measure, [dataset], domain) for domain in domains]


def domain_headings(results: Results, dataset: str) -> list[str]:
    return [*results.plan.held_out.get(dataset, []), dataset_heading(results, dataset, "Avg.")]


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


def _dataset_headings(results: Results) -> list[str]:
    names = results.datasets.names
    average = "Avg. (some domains)" if any(map(results.is_partial, names)) else "Avg."
    return [*(dataset_heading(results, name) for name in names), average]


def _by_dataset(results: Results, measure: Measure) -> Iterator[Cell]:
    names = results.datasets.names
    return (estimate(results, measure, chosen) for chosen in [*([name] for name in names), names])


def _main_table(results: Results) -> Table:
    table = _numbered(
        3, "Held-out accuracy (%) of the students", ["Method", "Arch.", *_dataset_headings(results)]
    )
    for teacher in [None, *results.teachers]:
        for series in results.series("student", teacher):
            scores = _by_dataset(results, measured(results, series))
            table.add([results.title(series), results.experiment.student.model, *scores], teacher)
    table.notes += _pin_notes(results, results.teachers, results.datasets.names)
    return table


def _teacher_table(results: Results, number: int, teacher: str) -> Table:
    title = f"Held-out accuracy (%) of {teacher} teachers"
    table = _numbered(number, title, ["Algorithm", *_dataset_headings(results)])
    for series in results.series("teacher", teacher):
        table.add([results.title(series), *_by_dataset(results, measured(results, series))])

    def selected(fold: Fold) -> float | None:
        teacher_fold = TeacherFold(fold, teacher)
        settled = all(spec in results.records for spec in results.plan.candidates[teacher_fold])
        winner = results.status.winner(teacher_fold)
        return winner.test_acc if settled and winner else None

    table.add(["The teacher used", *_by_dataset(results, selected)])
    table.notes += _pin_notes(results, [teacher], results.datasets.names)
    return table


def _domain_table(
    results: Results,
    number: int,
    dataset: str,
    teacher: str | None,
    rows: list[Series],
    lead: str = "Held-out",
) -> Table:
    title = f"{lead} accuracy (%) on {dataset_title(dataset)}" + (
        f", teacher {teacher}" if teacher else ""
    )
    table = _numbered(number, title, ["Method", *domain_headings(results, dataset)])
    for series in rows:
        table.add([results.title(series), *by_domain(results, series, dataset)])
    table.notes += _pin_notes(results, [teacher], [dataset])
    return table


def _pin_notes(results: Results, teachers: Iterable[str | None], datasets: list[str]) -> list[str]:
    experiment = results.experiment
    pins = [
        f"{teacher.label} on {dataset_title(dataset)} to {pinned}"
        for teacher in experiment.teachers
        for dataset in datasets
        if teacher.label in teachers and (pinned := experiment.pinned(teacher, dataset))
    ]
    if not pins:
        return []
    return [
        f"The config pins teachers instead of selecting them: {'; '.join(pins)}. The paper's own "
        "picks were made by held-out accuracy, so pinning them inherits that leak."
    ]

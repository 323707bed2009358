"""The README.md of an export."""

import json
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from readout_kd.analysis.final import EXPECTED, VALIDATION
from readout_kd.analysis.formats import markdown_text, to_markdown
from readout_kd.analysis.results import Results, Series, dataset_title
from readout_kd.analysis.statistics import estimate, measured
from readout_kd.analysis.table import Cell, Table, cell_text
from readout_kd.analysis.teacher_notes import CLASSIFIER
from readout_kd.datasets.findings import data_findings
from readout_kd.errors import UserError
from readout_kd.plan.grid import teacher_fold_of
from readout_kd.spec.catalog import BEST_DG
from readout_kd.spec.entries import entry_of
from readout_kd.spec.frozen import AS_IS, as_fine_tuned
from readout_kd.spec.model_files import CONFIG, KEY
from readout_kd.spec.records import RunRecord
from readout_kd.spec.scores import share_by_domain
from readout_kd.util.files import write_text


def write_model_card(results: Results, path: Path) -> None:
    spec = results.plan.exports[path.parent][0]
    series, dataset = Series(spec.role, spec.label, spec.teacher), spec.fold.dataset
    run = results.run(series, spec.fold)
    if run is None or (table := _accuracy_table(results, series, run)) is None:
        raise UserError(f"The run behind {path.parent} is missing or damaged. Run again.")
    description = results.datasets.descriptions.get(dataset)
    findings = data_findings(description) if description else ()
    templates = Environment(
        loader=PackageLoader("readout_kd.analysis", "."),
        undefined=StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters["text"] = markdown_text
    card = templates.get_template("model_card.md.j2").render(
        about=json.loads(path.with_name(CONFIG).read_bytes())[KEY],
        dataset=dataset_title(dataset),
        method=results.title(series),
        notices=[*results.status.notices, *(f"{f.summary}." for f in findings if f.serious)],
        run=run,
        teacher=_teacher_sentences(results, run),
        scope=results.fold_scope(spec.fold),
        score=cell_text(results.score(run)),
        expected=cell_text(estimate(results, measured(results, series), [dataset])),
        held_out=results.held_out(dataset),
        domains=len(results.datasets.domains[dataset]),
        seeds=len(results.experiment.seeds),
        accuracy=to_markdown(table),
    )
    write_text(path, card)


def _teacher_sentences(results: Results, run: RunRecord) -> list[str]:
    if run.settings.teacher is None:
        return []
    candidates = results.plan.candidates[teacher_fold_of(run.settings)]
    (chosen,) = (spec for spec in candidates if spec.name == run.selected)
    if run.settings.method == BEST_DG:
        method, _ = as_fine_tuned(chosen.method, chosen.options)
        return [f'Its algorithm was "{entry_of(method).title}".']
    made = f'Its teacher was made with "{entry_of(chosen.method).title}".'
    return [made, *[CLASSIFIER] * any(spec.method == AS_IS for spec in candidates)]


def _accuracy_table(results: Results, series: Series, run: RunRecord) -> Table | None:
    if (saved := results.predictions(run)) is None:
        return None
    fold = run.settings.fold
    domains = results.datasets.domains[fold.dataset]
    columns: dict[str, dict[str, Cell]] = {}
    for split, title in results.fold_scope(fold).splits.items():
        right = saved[f"{split}_prediction"] == saved[f"{split}_label"]
        shares = share_by_domain(right, saved[f"{split}_domain"])
        columns[title] = {domains[index]: 100 * share for index, share in shares.items()}
    notes = [VALIDATION]
    if fold.held_out is None and (held_out := results.held_out(fold.dataset)):
        measure = measured(results, series)
        columns["As a new domain"] = {
            domain: estimate(results, measure, [fold.dataset], domain) for domain in held_out
        }
        notes.append(EXPECTED)
    table = Table("accuracy", "Accuracy by domain (%)", ["Domain", *columns], notes=notes)
    for domain in domains:
        table.add([domain, *(column.get(domain) for column in columns.values())])
    return table

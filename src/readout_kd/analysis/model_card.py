"""The README.md of an export."""

import json
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from readout_kd.analysis.assessment import assess, assess_fold
from readout_kd.analysis.assessment_tables import domain_table, recall_table, threshold_table
from readout_kd.analysis.choice import export_choice
from readout_kd.analysis.final import VALIDATION
from readout_kd.analysis.formats import markdown_text, to_markdown
from readout_kd.analysis.metrics import Answers
from readout_kd.analysis.results import Results, Series, dataset_title
from readout_kd.analysis.scope import Scope
from readout_kd.analysis.table import Table
from readout_kd.analysis.teacher_notes import CLASSIFIER
from readout_kd.datasets.findings import data_findings
from readout_kd.errors import UserError
from readout_kd.plan.grid import teacher_fold_of
from readout_kd.spec.catalog import BEST_DG
from readout_kd.spec.entries import entry_of
from readout_kd.spec.frozen import AS_IS, FROZEN, as_fine_tuned
from readout_kd.spec.model_files import CONFIG, KEY
from readout_kd.spec.records import RunRecord
from readout_kd.util.files import write_text

MAX_CLASSES = 12


def write_model_card(results: Results, path: Path) -> None:
    spec = results.plan.exports[path.parent][0]
    series, dataset = Series(spec.role, spec.label, spec.teacher), spec.fold.dataset
    choice = export_choice(results, path.parent) if spec.fold.held_out is None else None
    series = choice.series if choice else series
    run = results.run(series, spec.fold)
    if run is None or (table := _validation_table(results, run)) is None:
        raise UserError(f"The run behind {path.parent} is missing or damaged. Run again.")
    if spec.fold.held_out is None:
        found = choice and assess(results, dataset, choice)
    else:
        found = assess_fold(results, series, run)
    tables = [table] if not found or found.scope is Scope.NEW_DOMAIN else []
    if found:
        own = [domain_table(found), recall_table(found, MAX_CLASSES)]
        tables = [*own, threshold_table(results, found), *tables]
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
        assessment=found,
        frozen=run.settings.method in FROZEN,
        domains=len(results.datasets.domains[dataset]),
        tables=map(to_markdown, tables),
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


def _validation_table(results: Results, run: RunRecord) -> Table | None:
    """The model's own scores on the domains that it trained on."""
    if (saved := results.predictions(run)) is None:
        return None
    fold = run.settings.fold
    title = "This model's accuracy (%) on the domains that it trained on"
    table = Table("validation", title, ["Domain", "Scored on", "Images", "Accuracy"])
    table.notes.append(VALIDATION)
    tested = results.fold_scope(fold) is Scope.TEST
    for scope in [Scope.VALIDATION, *[Scope.TEST] * tested]:
        for index, own in Answers.from_predictions([saved], scope.split).by_domain.items():
            domain = results.datasets.domains[fold.dataset][index]
            table.add([domain, scope.label, own.images, own.accuracy.value])
    return table

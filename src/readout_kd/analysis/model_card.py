"""The README.md of an export."""

import json
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from readout_kd.analysis.final import EXPECTED
from readout_kd.analysis.formats import markdown_text, to_markdown
from readout_kd.analysis.results import Results, Series, dataset_title
from readout_kd.analysis.statistics import estimate, measured
from readout_kd.analysis.table import Cell, Table, cell_text
from readout_kd.errors import UserError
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
        notices=results.status.notices,
        run=run,
        expected=cell_text(estimate(results, measured(results, series), [dataset])),
        folds=len(results.plan.held_out[dataset]),
        domains=len(results.datasets.domains[dataset]),
        seeds=len(results.experiment.seeds),
        accuracy=to_markdown(table),
    )
    write_text(path, card)


def _accuracy_table(results: Results, series: Series, run: RunRecord) -> Table | None:
    if (saved := results.predictions(run)) is None:
        return None
    fold = run.settings.fold
    table = Table(
        "accuracy",
        "Accuracy by domain (%)",
        ["Domain", "Validation", "Held out"],
        notes=[
            "Validation is on a fifth of each training domain, which this model didn't train on "
            "but which chose its checkpoint.",
            *[EXPECTED] * (fold.held_out is None),
        ],
    )
    shares = share_by_domain(saved["val_prediction"] == saved["val_label"], saved["val_domain"])
    for index, domain in enumerate(results.datasets.domains[fold.dataset]):
        held_out: Cell = run.test_acc if domain == fold.held_out else None
        if fold.held_out is None:
            held_out = estimate(results, measured(results, series), [fold.dataset], domain)
        table.add([domain, 100 * shares[index] if index in shares else None, held_out])
    return table

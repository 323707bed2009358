"""report.html: one page that needs no other file."""

import base64
from collections import Counter
from collections.abc import Iterable
from itertools import groupby
from typing import Any

import yaml
from jinja2 import Environment, PackageLoader, StrictUndefined

from readout_kd.analysis.claims import claims_reach
from readout_kd.analysis.figures.style import COLUMN, Plot
from readout_kd.analysis.paper_tables import pool_notes
from readout_kd.analysis.results import Results, dataset_title
from readout_kd.analysis.table import Table, cell_text
from readout_kd.datasets.findings import data_findings


def render_page(
    results: Results, config: dict[str, Any], sections: dict[str, list[Table]], plots: list[Plot]
) -> str:
    templates = Environment(
        loader=PackageLoader("readout_kd.analysis", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters["cell"] = cell_text
    templates.filters["by_group"] = lambda rows: groupby(rows, lambda row: row.group)
    figures = results.plan.root / "figures"
    return templates.get_template("report.html.j2").render(
        name=results.experiment.name,
        finished=sum(record.failure is None for record in results.records.values()),
        planned=len(results.plan.runs),
        notices=results.status.notices,
        reach=[*claims_reach(results), *pool_notes(results)],
        problems=results.problems(),
        sections=sections,
        figures=[
            {
                "caption": plot.caption,
                "narrow": plot.figure.get_figwidth() <= COLUMN,
                "png": base64.b64encode((figures / f"{plot.name}.png").read_bytes()).decode(),
            }
            for plot in plots
        ],
        findings={
            dataset_title(name): list(data_findings(description))
            for name, description in results.datasets.descriptions.items()
        },
        provenance=_provenance(results),
        config=yaml.safe_dump(config, allow_unicode=True, default_flow_style=None),
    )


def _provenance(results: Results) -> dict[str, str]:
    environments = [record.environment for record in results.records.values()]

    def tally(values: Iterable[object]) -> str:
        return "; ".join(f"{value} ({runs} runs)" for value, runs in Counter(values).most_common())

    def path(environment: dict[str, Any]) -> str:
        steps = [name for name in ("compiled", "captured") if environment[name]]
        return ", ".join([environment["precision"], *(steps or ["eager"])])

    seconds = sum(record.seconds for record in results.records.values())
    return {
        "Commit": tally(e["commit"] or "not run from a checkout" for e in environments),
        "Versions": tally(", ".join(map(" ".join, e["versions"].items())) for e in environments),
        "Hardware": tally(f"{e['hardware']}, CPU threads: {e['threads']}" for e in environments),
        "Training path": tally(map(path, environments)),
        "Compute time": f"{seconds / 3600:.2f} hours, summed over the training runs",
    }

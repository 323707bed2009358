"""report.html: one page that needs no other file."""

import base64
from collections import Counter
from collections.abc import Iterable
from itertools import groupby
from typing import Any, NamedTuple

import yaml
from jinja2 import Environment, PackageLoader, StrictUndefined

from readout_kd.analysis.assessment import Assessment
from readout_kd.analysis.claims import claims_reach
from readout_kd.analysis.figures.style import COLUMN, Plot
from readout_kd.analysis.mistakes import confident_mistakes
from readout_kd.analysis.paper_tables import pool_notes
from readout_kd.analysis.results import Results, dataset_title
from readout_kd.analysis.table import Table, cell_text
from readout_kd.datasets.findings import data_findings

SECTIONS = ("comparisons", "tables", "published", "oracle")


class AssessedPart(NamedTuple):
    assessment: Assessment
    tables: dict[str, Table]
    plots: dict[str, Plot]


def render_page(
    results: Results,
    config: dict[str, Any],
    sections: dict[str, list[Table]],
    plots: list[Plot],
    assessed: list[AssessedPart],
) -> str:
    """`sections` has the claims only if the experiment is about the paper."""
    templates = Environment(
        loader=PackageLoader("readout_kd.analysis", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters["cell"] = cell_text
    templates.filters["by_group"] = lambda rows: groupby(rows, lambda row: row.group)

    def embedded(plot: Plot) -> dict[str, Any]:
        png = (results.plan.root / "figures" / f"{plot.name}.png").read_bytes()
        narrow = plot.figure.get_figwidth() <= COLUMN
        return {"caption": plot.caption, "narrow": narrow, "png": base64.b64encode(png).decode()}

    return templates.get_template("report.html.j2").render(
        name=results.experiment.name,
        finished=sum(record.failure is None for record in results.records.values()),
        planned=len(results.plan.runs),
        notices=results.status.notices,
        reach=[*claims_reach(results) * ("claims" in sections), *pool_notes(results)],
        problems=results.problems(),
        sections=dict.fromkeys(SECTIONS, ()) | sections,
        figures=list(map(embedded, plots)),
        about_paper="claims" in sections,
        assessed=[
            {
                "assessment": found,
                "dataset": dataset_title(found.dataset),
                "tables": tables,
                "figures": {name: embedded(plot) for name, plot in own.items()},
                "mistakes": confident_mistakes(results, found),
            }
            for found, tables, own in assessed
        ],
        student=results.experiment.student.model,
        final=results.experiment.final,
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

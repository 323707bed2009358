"""The result in a few lines, with which a command ends."""

from readout_kd.analysis.assessment import Assessment
from readout_kd.analysis.choice import students
from readout_kd.analysis.paper_tables import dataset_heading
from readout_kd.analysis.results import Results, dataset_title
from readout_kd.analysis.statistics import estimate, measured
from readout_kd.analysis.table import cell_text

MAX_ENTRIES = 15


def summary_lines(results: Results, assessed: list[Assessment]) -> list[str]:
    lines = []
    for found in assessed:
        lines.append(f"{dataset_title(found.dataset)}: '{found.title}'. {found.headline}")
        details = [*(f"Warning: {text}" for text in found.warnings), *found.figures, *found.caveats]
        lines += [f"  {text}" for text in details]
    others = set(results.datasets.descriptions) - {found.dataset for found in assessed}
    teachers = [s for teacher in results.teachers for s in results.series("teacher", teacher)]
    entries = students(results) or teachers
    for scope, pool in results.pools.items():
        if datasets := [name for name in pool if name in others]:
            names = ", ".join(dataset_heading(results, name) for name in datasets)
            lines.append(f"Accuracy (%) {scope.phrase}, for {names}:")
            for series in entries[:MAX_ENTRIES]:
                score = cell_text(estimate(results, measured(results, series), datasets))
                named = series.teacher and len(results.teachers) > 1
                taught = f", teacher {series.teacher}" if named else ""
                lines.append(f"  {score:>12}  {results.full_title(series)}{taught}")
            if len(entries) > MAX_ENTRIES:
                lines.append(f"  The report has {len(entries) - MAX_ENTRIES} more entries.")
    return lines

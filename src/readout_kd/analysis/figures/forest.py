"""Paired differences in held-out accuracy, with their intervals."""

from collections.abc import Iterator

from matplotlib.figure import Figure

from readout_kd.analysis.claims import CLAIMS, POINTS, claim_measure
from readout_kd.analysis.figures.style import COLUMN, PAGE, Plot, legend_below, marks, wrapped
from readout_kd.analysis.paper_tables import dataset_heading
from readout_kd.analysis.results import Results
from readout_kd.analysis.statistics import estimate


def forest_figure(results: Results) -> Iterator[Plot]:
    names, teachers = results.datasets.names, results.teachers
    groups = {dataset_heading(results, name): [name] for name in names}
    groups |= {"All datasets": names} if len(names) > 1 else {}
    claims = [
        c
        for c in CLAIMS
        if c.unit == POINTS and teachers and claim_measure(results, c, teachers[0])
    ]
    if not claims:
        return
    size = (COLUMN if len(teachers) == 1 else PAGE, 1.1 + len(claims) * (0.22 + 0.08 * len(groups)))
    figure = Figure(size, layout="constrained")
    grid = figure.subplots(1, len(teachers), sharex=True, sharey=True, squeeze=False)[0]
    entries = {}
    for axes, teacher in zip(grid, teachers, strict=True):
        axes.axvline(0, color="grey", linewidth=0.8)
        for row, claim in enumerate(claims):
            measure = claim_measure(results, claim, teacher)
            assert measure is not None
            for index, (label, datasets) in enumerate(groups.items()):
                found, style = (
                    estimate(results, measure, datasets),
                    marks(index, joined=False),
                )
                y = row + 0.75 * ((index + 0.5) / len(groups) - 0.5)
                if found.interval:
                    axes.plot(found.interval, [y, y], color=style["color"])
                if found.mean is not None:
                    (entries[label],) = axes.plot(found.mean, y, **style)
        axes.set(
            title=wrapped(f"Teacher {teacher}", 30 if len(teachers) == 1 else 42),
            xlabel="Points in the claim's favour",
        )
        axes.set_yticks(range(len(claims)), [wrapped(claim.text, 18) for claim in claims])
        axes.set_ylim(len(claims) - 0.5, -0.5)
    if entries:
        legend_below(figure, entries, 2 if len(teachers) == 1 else 5)
        caption = (
            "Paired differences in held-out accuracy. Bars are 95% t-intervals across seeds. "
            "A mark with no bar rests on one seed."
        )
        yield Plot("paired_differences", caption, figure)

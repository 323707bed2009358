"""Paired differences in accuracy with their intervals: the claims, and the ladder of controls."""

from collections.abc import Iterator
from typing import NamedTuple

from matplotlib.figure import Figure

from readout_kd.analysis.claims import claim_scores, tested_claims
from readout_kd.analysis.figures.style import PAGE, Plot, legend_below, marks, wrapped
from readout_kd.analysis.ladder import Step, ladder, ladder_note
from readout_kd.analysis.paired import POINTS, SCORE_TITLES, gains, score_names
from readout_kd.analysis.paper_tables import dataset_heading
from readout_kd.analysis.results import Results
from readout_kd.analysis.scope import Scope
from readout_kd.analysis.statistics import Estimate

BARS = "Bars are 95% t-intervals across seeds. A mark with no bar rests on one seed."


class Line(NamedTuple):
    text: str
    # By group of datasets, and then by score.
    found: dict[str, dict[str, Estimate]]
    shaded: bool = False


def forest_figure(results: Results) -> Iterator[Plot]:
    groups = _groups(results, results.pools.get(Scope.NEW_DOMAIN, []))
    lines = {
        teacher: [
            Line(claim.text, {g: claim_scores(results, claim, sides, d) for g, d in groups.items()})
            for claim, sides in tested_claims(results, teacher)
            if claim.unit == POINTS
        ]
        for teacher in results.teachers
    }
    if figure := _draw(results, lines, "Points in favour, on a new domain"):
        yield Plot("paired_differences", f"Each claim's paired difference. {BARS}", figure)


def ladder_figure(results: Results) -> Iterator[Plot]:
    scope, datasets = results.first_pool
    # Only the mean over datasets, since the ladder has many lines.
    *_, group = _groups(results, datasets)

    def line(step: Step) -> Line:
        found = gains(results, step.upper, step.lower, datasets)
        return Line(step.text, {group: found}, shaded=step.is_total)

    lines = {teacher: [*map(line, ladder(results, teacher))] for teacher in results.teachers}
    if figure := _draw(results, lines, f"Points gained {scope.phrase}"):
        yield Plot("ladder", f"The ladder of controls. {ladder_note(results)} {BARS}", figure)


def _groups(results: Results, datasets: list[str]) -> dict[str, list[str]]:
    groups = {dataset_heading(results, name): [name] for name in datasets}
    return groups | ({"All datasets": datasets} if len(datasets) > 1 else {})


def _draw(results: Results, lines: dict[str, list[Line]], axis: str) -> Figure | None:
    """A row of panels for each teacher, and a column for each score."""
    if not any(lines.values()):
        return None
    scores, first = score_names(results), next(iter(lines.values()))
    height = 0.5 + len(first) * (0.22 + 0.07 * len(first[0].found))
    figure = Figure((PAGE, 0.5 + len(lines) * height), layout="constrained")
    grid = figure.subplots(len(lines), len(scores), sharex=True, sharey="row", squeeze=False)
    entries = {}
    for panels, (teacher, own) in zip(grid, lines.items(), strict=True):
        for axes, score in zip(panels, scores, strict=True):
            axes.axvline(0, color="grey", linewidth=0.8)
            for row, line in enumerate(own):
                if line.shaded:
                    axes.axhspan(row - 0.5, row + 0.5, color="#eeeeee", zorder=0)
                for index, (group, by_score) in enumerate(line.found.items()):
                    found, style = by_score[score], marks(index, joined=False)
                    y = row + 0.75 * ((index + 0.5) / len(line.found) - 0.5)
                    if found.interval:
                        axes.plot(found.interval, [y, y], color=style["color"])
                    if found.mean is not None:
                        (entries[group],) = axes.plot(found.mean, y, **style)
            axes.set_title(f"{SCORE_TITLES[score]}\n{wrapped(f'Teacher {teacher}', 38)}")
            axes.set_yticks(range(len(own)), [wrapped(line.text, 36) for line in own])
            axes.set_ylim(len(own) - 0.5, -0.5)
    if sum(len(axes.lines) - 1 for axes in grid.flat) < 2:  # Beside each panel's line at zero.
        return None
    for axes in grid[-1]:
        axes.set_xlabel(wrapped(axis, 40))
    legend_below(figure, entries, 5)
    return figure

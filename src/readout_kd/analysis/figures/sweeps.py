"""One plot for each setting that some entries of `methods` vary on its own."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import asdict
from operator import attrgetter
from pathlib import Path
from typing import Any

from readout_kd.analysis.figures.style import Plot, legend_below, marks, panels
from readout_kd.analysis.paper_tables import dataset_heading
from readout_kd.analysis.results import Results, Series
from readout_kd.analysis.statistics import estimate, measured
from readout_kd.spec.entries import entry_of, needs_teacher
from readout_kd.spec.settings import RunSpec
from readout_kd.util.names import slug

SYMBOLS = {
    "mu": "μ*",
    "sigma": "ς*",
    "student_steps": "Student steps per turn, T_s",
    "forecaster_steps": "Forecaster steps per turn, T_f",
    "temperature": "Temperature",
    "stages": "Stages with readouts",
}


def sweep_figures(results: Results) -> Iterator[Plot]:
    for (method, setting), values in find_sweeps(results).items():
        if plot := _draw(results, method, setting, values):
            yield plot


def find_sweeps(results: Results) -> dict[tuple[str, str], dict[str, Any]]:
    """For each method and setting, the labels in the sweep with their values, in order."""
    specs = {
        spec.label: spec for spec in results.plan.runs if spec.role == "student" and not spec.trial
    }
    sweeps: dict[tuple[str, str], dict[str, Any]] = defaultdict(dict)
    for label, spec in specs.items():
        base = results.student(spec.method, None)
        assert base is not None
        own, usual = _settings(spec), _settings(specs[base.label])
        changed = [key for key in own if own[key] != usual[key]]
        if len(changed) == 1:
            (key,) = changed
            sweeps[spec.method, key] |= {base.label: usual[key], label: own[key]}
    return {
        key: dict(sorted(values.items(), key=lambda item: (item[1] is not None, item[1])))
        for key, values in sweeps.items()
    }


def _settings(spec: RunSpec) -> dict[str, Any]:
    train = asdict(spec.train)
    return asdict(spec.options) | train.pop("augment") | train


def _draw(results: Results, method: str, setting: str, values: dict[str, Any]) -> Plot | None:
    scope, datasets = results.first_pool
    teachers: list[str | None] = [*results.teachers] if needs_teacher(method) else [None]
    ticks = [
        ",".join(map(str, v))
        if isinstance(v, tuple)
        else f"{v:g}"
        if isinstance(v, float)
        else str(v)
        for v in values.values()
    ]
    figure, grid = panels(len(scope.splits), extra_height=0.2)
    entries = {}
    for axes, (split, title) in zip(grid, scope.splits.items(), strict=True):
        for index, teacher in enumerate(teachers):
            for place, label in enumerate(values):
                score = measured(
                    results, Series("student", label, teacher), attrgetter(f"{split}_acc")
                )
                found = estimate(results, score, datasets)
                if found.mean is not None:
                    x = place + 0.15 * (index - (len(teachers) - 1) / 2)
                    bars = axes.errorbar(
                        x, found.mean, found.error, capsize=2, **marks(index, joined=False)
                    )
                    entries[f"Teacher {teacher}" if teacher else "No teacher"] = bars
        axes.set(title=title, xlabel=SYMBOLS.get(setting, setting), ylabel="Accuracy (%)")
        axes.set_xticks(range(len(values)), ticks)
        axes.set_xlim(-0.5, len(values) - 0.5)
    if len(grid[0].containers) < 2:
        return None
    legend_below(figure, entries, 1)
    caption = (
        f"{entry_of(method).title} as `{setting}` varies, on "
        f"{', '.join(dataset_heading(results, name) for name in datasets)}. "
        "Bars are standard errors over seeds."
    )
    if scope.split == "test":
        caption += " Choose a value by the upper panel only: the lower one is test data."
    return Plot(f"sweep_{slug(Path(method).stem)}_{setting}", caption, figure)

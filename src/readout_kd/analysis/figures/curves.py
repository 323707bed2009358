"""Source-validation accuracy through training, and readout accuracy by depth."""

from collections.abc import Iterator
from dataclasses import asdict
from itertools import product

import numpy as np
import pandas as pd

from readout_kd.analysis.figures.style import Plot, legend_below, marks, panels, wrapped
from readout_kd.analysis.forecasts import readout_accuracy
from readout_kd.analysis.paper_tables import dataset_heading
from readout_kd.analysis.results import Results
from readout_kd.analysis.scope import Scope
from readout_kd.spec.entries import has_forecaster
from readout_kd.spec.frozen import FROZEN


def learning_curves(results: Results) -> Iterator[Plot]:
    methods = list(dict.fromkeys(entry.method for entry in results.experiment.methods))
    curves: dict[str, list[tuple[int, str, pd.Series]]] = {}
    for dataset, teacher, (index, method) in product(
        results.datasets.names, results.teachers_or_none, enumerate(methods)
    ):
        series = results.student(method, teacher)
        if method not in FROZEN and series and (runs := results.whole_seeds(series, dataset)):
            mean = (
                pd.concat([results.history(run) for run in runs])["val_acc"].groupby("step").mean()
            )
            title = dataset_heading(results, dataset) + (f", teacher {teacher}" if teacher else "")
            if len(mean) > 1:
                curves.setdefault(title, []).append((index, results.title(series), mean))
    if not curves:
        return
    columns = 2 if len(curves) <= 2 else 4
    figure, grid = panels(len(curves), extra_height=0.2 + 0.15 * -(-len(methods) // columns))
    entries = {}
    for axes, (title, lines) in zip(grid, curves.items(), strict=True):
        for index, label, mean in lines:
            (entries[label],) = axes.plot(mean.index, mean, **marks(index))
        axes.set(title=wrapped(title), xlabel="Step", ylabel="Same-domain validation (%)")
    legend_below(figure, entries, columns)
    caption = "The students' learning curves, as means over the folds of all complete seeds."
    yield Plot("learning_curves", caption, figure)


def readouts_figure(results: Results) -> Iterator[Plot]:
    methods = [
        "kd_f_adj",
        *(e.method for e in results.experiment.methods if has_forecaster(e.method)),
    ]
    method = next((method for method in methods if results.student(method, None)), None)
    if method is None:
        return
    by_dataset = {d: results.paired_runs([method], [d]) for d in results.datasets.names}
    found = {dataset: runs[method] for dataset, runs in by_dataset.items() if runs}
    if not found:
        return
    figure, grid = panels(len(found), extra_height=0.2)
    entries = {}
    for axes, (dataset, runs) in zip(grid, found.items(), strict=True):
        stages = asdict(runs[0].settings.options)["stages"]
        places = [*(f"Stage {stage}" for stage in stages), "Student"]
        saved = [results.predictions(run) for run in runs]
        scope = results.scope(dataset)
        for split, label in scope.splits.items():
            index = 0 if split == "val" else 1 if scope is Scope.NEW_DOMAIN else 2
            mean = np.mean([readout_accuracy(one, split) for one in saved], axis=0)
            (entries[label],) = axes.plot(places, mean, **marks(index))
        axes.set(
            title=wrapped(dataset_heading(results, dataset)), ylabel="Accuracy (%)", ylim=(0, 102)
        )
    legend_below(figure, entries, 2)
    name = runs[0].settings.label
    caption = f"Each readout head's accuracy and the student's own, as means over the {name} runs."
    yield Plot("readouts_by_depth", caption, figure)

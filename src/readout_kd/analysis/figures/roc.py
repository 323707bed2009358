"""Figure 2: the forecaster's ROC curve, with and without entropy and margin."""

from collections.abc import Iterator

import numpy as np
from sklearn.metrics import auc

from readout_kd.analysis.figures.style import COLOURS, DASHES, Plot, panels
from readout_kd.analysis.forecasts import forecaster_roc
from readout_kd.analysis.paper_tables import own_settings_note
from readout_kd.analysis.results import Results

VARIANTS = {"kd_f_adj": "With uncertainty", "kd_f_adj_no_uncertainty": "Without"}
RATES = np.linspace(0, 1, 201)


def roc_figure(results: Results) -> Iterator[Plot]:
    scope, datasets = results.first_pool
    runs = results.paired_runs(list(VARIANTS), datasets)
    if not runs:
        return
    figure, grid = panels(len(scope.splits))
    undefined = 0
    for axes, (split, title) in zip(grid, scope.splits.items(), strict=True):
        curves = {
            m: [forecaster_roc(results, run, split) for run in own] for m, own in runs.items()
        }
        defined = [all(pair) for pair in zip(*curves.values(), strict=True)]
        undefined += defined.count(False)
        for index, (method, own) in enumerate(curves.items()):
            kept = [curve for curve, keep in zip(own, defined, strict=True) if keep and curve]
            if kept:
                area = np.mean([auc(*curve) for curve in kept])
                hits = np.mean([np.interp(RATES, *curve) for curve in kept], axis=0)
                label = f"{VARIANTS[method]} (AUC {area:.3f})"
                axes.plot([0, *RATES], [0, *hits], DASHES[index], color=COLOURS[index], label=label)
        axes.plot([0, 1], [0, 1], ":", color="grey", label="Chance")
        axes.set(title=title, xlabel="False positive rate", ylabel="True positive rate")
        axes.set(xlim=(0, 1), ylim=(0, 1.01))
        axes.legend(loc="lower right")
    caption = (
        "Figure 2. How well the forecaster tells which images the student gets right, on images "
        "that neither trained on. Curves and AUCs are means over "
        f"{len(next(iter(runs.values())))} runs of each variant."
    )
    caption += own_settings_note(results, runs)
    if undefined:
        caption += f" {undefined} curves are left out, where a student was always right or wrong."
    yield Plot("figure2_forecaster_roc", caption, figure)

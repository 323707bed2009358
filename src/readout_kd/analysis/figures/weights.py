"""Figure 3: the distillation weights through training, unadjusted above adjusted."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from readout_kd.analysis.figures.style import COLOURS, PAGE, Plot
from readout_kd.analysis.paper_tables import own_settings_note
from readout_kd.analysis.results import Results

VARIANTS = {"kd_f": "Unadjusted", "kd_f_adj": "Adjusted"}
SNAPSHOTS = 4
BINS_MERGED = 2


def weights_figure(results: Results) -> Iterator[Plot]:
    runs = results.paired_runs(list(VARIANTS))
    if not runs:
        return
    figure = Figure((PAGE, 0.3 + 1.45 * len(runs)), layout="constrained")
    rows = figure.subfigures(len(runs), squeeze=False).ravel()
    for index, (row, (method, own)) in enumerate(zip(rows, runs.items(), strict=True)):
        histories = pd.concat([results.history(run) for run in own])
        counts = np.sum([results.predictions(run)["weight_histograms"] for run in own], axis=0)
        steps = histories.index.unique().to_numpy()
        starts = np.r_[0, steps[:-1]] + 1
        filled = np.flatnonzero(counts.sum(1))
        shown = filled[np.unique(np.linspace(0, len(filled) - 1, SNAPSHOTS).round().astype(int))]
        shares = counts.reshape(len(counts), -1, BINS_MERGED).sum(2)[shown]
        shares = 100 * shares / shares.sum(1, keepdims=True)
        *grid, summary = row.subplots(1, len(shown) + 1, width_ratios=[1] * len(shown) + [1.4])
        for axes, interval, share in zip(grid, shown, shares, strict=True):
            axes.stairs(share, np.linspace(0, 1, len(share) + 1), fill=True, color=COLOURS[index])
            axes.set(title=f"Steps {starts[interval]}–{steps[interval]}", xlabel="Weight")
            axes.set(xlim=(0, 1), ylim=(0, 1.05 * shares.max()))
            axes.set_xticks([0, 0.5, 1], ["0", "0.5", "1"])
            axes.tick_params(labelleft=axes is grid[0])
        grid[0].set_ylabel(f"{VARIANTS[method]}\n% of images")
        # The pooled variance is the mean square less the square of the mean.
        squares = (histories["weight"] ** 2 + histories["weight_std"] ** 2).groupby("step").mean()
        mean = histories["weight"].groupby("step").mean()
        deviation = np.sqrt((squares - mean**2).clip(lower=0))
        summary.plot(mean.index, mean, ".-", color=COLOURS[index])
        summary.fill_between(
            mean.index, mean - deviation, mean + deviation, color=COLOURS[index], alpha=0.25, lw=0
        )
        summary.set(title="Mean ± deviation", xlabel="Step", ylabel="Weight", ylim=(0, 1.02))
    caption = (
        "Figure 3. The teacher's weight in each training image's loss, without the adjustment "
        f"(KD+F) and with it (KD+F+ADJ). Each row pools {len(own)} runs."
    )
    yield Plot("figure3_weights", caption + own_settings_note(results, runs), figure)

"""A model's confusion matrix, its reliability, and its accuracy against its latency."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from readout_kd.analysis.assessment import Assessment
from readout_kd.analysis.calibration import reliability
from readout_kd.analysis.choice import final_teacher, scored_answers, students
from readout_kd.analysis.figures.style import (
    COLUMN,
    PAGE,
    Plot,
    legend_below,
    marks,
    panels,
    wrapped,
)
from readout_kd.analysis.metrics import Score
from readout_kd.analysis.results import Results
from readout_kd.util.names import shortened, slug

FIGURE_NAMES = ("confusion", "reliability", "latency")
MAX_CLASSES = 20


def error_figures(results: Results, found: Assessment) -> dict[str, Plot]:
    drawn = [_confusion(found), _reliability(found), _latency(results, found)]
    return {
        name: Plot(f"{name}_{slug(found.dataset)}", *own)
        for name, own in zip(FIGURE_NAMES, drawn, strict=True)
        if own
    }


def _confusion(found: Assessment) -> tuple[str, Figure]:
    import seaborn  # It takes a second to import, and a report on the paper has no use for it.

    counts = found.answers.confusion(len(found.classes))
    totals, shown = counts.sum(1), np.arange(len(counts))
    caption = "How often each class got each answer. The shade is the share of its row."
    if len(counts) > MAX_CLASSES:
        mistakes = counts - np.diag(counts.diagonal())
        pairs = np.divmod(np.argsort(-mistakes, axis=None, kind="stable"), len(counts))
        shown = np.sort(pd.unique(np.column_stack(pairs).ravel())[:MAX_CLASSES])
        caption += f" These are the {MAX_CLASSES} most confused of {len(counts)} classes."
    counts, names = counts[np.ix_(shown, shown)], [shortened(found.classes[c]) for c in shown]
    side = COLUMN if len(shown) <= 8 else PAGE
    figure = Figure((side, side), layout="constrained")
    axes = seaborn.heatmap(
        counts / np.maximum(1, totals[shown, None]),
        annot=np.where(counts, counts.astype(str), ""),
        fmt="",
        annot_kws={"size": 7},
        vmin=0,
        vmax=1,
        cmap="Blues",
        cbar=False,
        linewidths=0.5,
        xticklabels=names,
        yticklabels=names,
        ax=figure.subplots(),
    )
    axes.set(xlabel="Answer", ylabel="True class")
    axes.tick_params("y", rotation=0)
    axes.tick_params("x", rotation=90)
    return caption, figure


def _reliability(found: Assessment) -> tuple[str, Figure] | None:
    curves = {"Calibrated": found.temperature, "Not calibrated": 1.0}
    bins = {name: reliability(found.answers, own) for name, own in curves.items() if own}
    if max(map(len, bins.values())) < 2:
        return None
    figure, (axes,) = panels(1, extra_height=0.9)
    axes.plot([0, 100], [0, 100], color="grey", linewidth=0.8)
    entries = {}
    for index, (name, own) in enumerate(bins.items()):
        probability, accuracy, share, _ = np.transpose(own)
        style = marks(index)
        (entries[name],) = axes.plot(probability, accuracy, markersize=2, **style)
        axes.scatter(probability, accuracy, 2 * share, style["color"], marker=style["marker"])
    axes.set(xlabel="Probability given (%)", ylabel="Answers that were right (%)")
    legend_below(figure, entries, 2)
    caption = (
        "Reliability. On the grey line, a probability says how often the answer is right. Below "
        "it, the model is too sure. A mark's area shows how many images it stands for."
    )
    return caption, figure


def _latency(results: Results, found: Assessment) -> tuple[str, Figure] | None:
    if len(points := list(_timed(results, found))) < 2:
        return None
    figure, (axes,) = panels(1, extra_height=0.6 + 0.15 * len(points))
    entries = {}
    for index, (title, latency, score) in enumerate(points):
        reach = [[max(0, score.value - score.low)], [max(0, score.high - score.value)]]
        style = marks(index, joined=False)
        entries[wrapped(title)] = axes.errorbar(latency, score.value, reach, capsize=2, **style)
    axes.set(xlabel="Latency (ms)", ylabel=wrapped(f"Accuracy {found.scope.phrase} (%)", 30))
    axes.set_xlim(0, 1.1 * max(latency for _, latency, _ in points))
    legend_below(figure, entries, 1)
    caption = (
        "Accuracy, with its 95% interval, against the time for one image on one CPU thread. "
        "Students were timed in ONNX Runtime, and any teacher in PyTorch."
    )
    if found.export and found.export[1].get("int8") and found.is_estimate:
        caption += " The int8 model is drawn at the accuracy of the float one."
    return caption, figure


def _timed(results: Results, found: Assessment) -> Iterator[tuple[str, float, Score]]:
    if found.export is None:
        return
    about = found.export[1]
    if int8 := about.get("int8"):
        yield f"{found.title}, int8", about["latency_ms"], found.answers.accuracy
    # All students have the same network.
    as_float = int8["float_latency_ms"] if int8 else about["latency_ms"]
    latencies = dict.fromkeys(students(results), as_float)
    for label, latency in about.get("teacher_latency_ms", {}).items():
        if teacher := final_teacher(results, label, found.dataset):
            latencies[teacher] = latency
    for series, latency in latencies.items():
        if answers := scored_answers(results, series, found.dataset):
            name = f"Teacher {series.teacher}" if series.role == "teacher" else None
            yield name or results.title(series), latency, answers.accuracy

"""The paper's gain of KD+F+ADJ over KD, split into steps that each change one thing."""

from collections.abc import Iterator
from dataclasses import asdict
from itertools import pairwise
from typing import NamedTuple

from readout_kd.analysis.paired import VerdictTable, gains, interval_notes
from readout_kd.analysis.paper_tables import dataset_heading, pool_notes
from readout_kd.analysis.results import Results, Series
from readout_kd.analysis.table import Table
from readout_kd.spec.entries import entry_of

# Each rung's method and options, and what it adds to the rung before.
UNIFORM_RUNGS: tuple[tuple[str, dict[str, float], str], ...] = (
    ("kd", {}, ""),
    ("kd_constant", {"mu": 0.0}, "less data"),
    ("kd_constant", {}, "a higher weight"),
)
# These have a spread, ς*, so a config may climb them at several.
SPREAD_RUNGS = (
    ("kd_shuffled", "spread in the weights"),
    ("kd_f_adj", "the forecaster's ordering"),
    ("kd_oracle", "a perfect forecaster"),
)
WHOLE_GAIN = "the whole gain over KD"
PAPER_SIGMA = asdict(entry_of("kd_f_adj").options())["sigma"]


class Step(NamedTuple):
    text: str
    lower: Series
    upper: Series
    # Whether it sums the steps from KD to KD+F+ADJ.
    is_total: bool = False


def ladder(results: Results, teacher: str) -> list[Step]:
    """A step spans any rungs that the config lacks, and names all that it then changes."""
    sigmas = {e.options["sigma"] for e in results.experiment.methods if "sigma" in e.options}
    steps: dict[tuple[Series, Series], Step] = {}
    for sigma in [PAPER_SIGMA, *sorted(sigmas - {PAPER_SIGMA})]:
        rungs = [*UNIFORM_RUNGS, *((m, {"sigma": sigma}, adds) for m, adds in SPREAD_RUNGS)]
        present = {
            index: series
            for index, (method, options, _) in enumerate(rungs)
            if (series := results.paper_entry(method, teacher, **options))
        }
        by_method = {results.method(series): series for series in present.values()}
        controls = by_method.keys() - {"kd", "kd_f_adj"}
        # At another spread, KD+F+ADJ alone is a point of a sweep, and no ladder.
        if sigma != PAPER_SIGMA:
            controls -= {"kd_constant"}
        if not (controls and {"kd", "kd_f_adj"} <= by_method.keys()):
            continue
        found = [
            Step(" and ".join(r[2] for r in rungs[low + 1 : high + 1]), present[low], present[high])
            for low, high in pairwise(present)
        ]
        total = Step(WHOLE_GAIN, by_method["kd"], by_method["kd_f_adj"], is_total=True)
        found.insert([step.upper for step in found].index(total.upper) + 1, total)
        suffix = "" if sigma == PAPER_SIGMA else f", ς* = {sigma:g}"
        for step in found:
            text = step.text[0].upper() + step.text[1:] + suffix
            steps.setdefault((step.lower, step.upper), step._replace(text=text))
    return list(steps.values())


def ladder_note(results: Results) -> str:
    scope, datasets = results.first_pool
    names = ", ".join(dataset_heading(results, name) for name in datasets)
    return (
        f"Each step is a paired difference in accuracy {scope.phrase}, on {names}. The steps up to "
        "the forecaster's ordering add up to the whole gain. A perfect forecaster is a further "
        "step: it is told which training images the student gets right, and sees no other labels."
    )


def ladder_tables(results: Results) -> Iterator[Table]:
    steps = VerdictTable(
        "ladder", "From KD to KD+F+ADJ, in steps (points)", ["Step", "From", "To"], "Gain"
    )
    for teacher in results.teachers:
        for step in ladder(results, teacher):
            steps.add(
                [step.text, results.title(step.lower), results.title(step.upper)],
                gains(results, step.upper, step.lower, results.first_pool[1]),
                teacher,
            )
    steps.table.notes = [
        ladder_note(results),
        *pool_notes(results, results.first_pool[1]),
        *interval_notes(results),
    ]
    if steps.table.rows:
        yield steps.table

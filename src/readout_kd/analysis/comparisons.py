"""Each entry against its natural baseline, and the pairs that the config's `compare` names."""

from collections.abc import Iterator

from readout_kd.analysis.paired import VerdictTable, gains, interval_notes
from readout_kd.analysis.paper_tables import pool_notes
from readout_kd.analysis.results import Results, Series
from readout_kd.analysis.table import Table
from readout_kd.config.comparisons import Pair
from readout_kd.spec.entries import entry_of

# Other methods go back to `kd` if they distil, and to `erm` if they don't.
BASELINES = {
    "erm": None,
    "kd": "erm",
    "kd_f_adj_no_uncertainty": "kd_f_adj",
    "kd_oracle": "kd_f_adj",
    "kd_shuffled": "kd_constant",
}


def comparison_tables(results: Results) -> Iterator[Table]:
    comparisons = VerdictTable(
        "comparisons",
        "Each entry's accuracy less its baseline's, in points",
        ["Entry", "Baseline", "Scored on"],
        "Difference",
    )
    experiment = results.experiment
    algorithms = experiment.teacher_algorithms
    named = [pair.resolve(experiment.methods, algorithms) for pair in experiment.compare]
    pairs = dict.fromkeys([*named, *_natural_pairs(results)])
    for teacher in [None, *results.teachers]:
        for pair in pairs:
            # A pair that needs no teacher is shown once, and any other once for each teacher.
            if (teacher is None) == _needs_teacher(results, pair):
                continue
            entry, baseline = (_series(results, pair, label, teacher) for label in pair[1:])
            if pair.role == "teacher" and not all(map(results.is_planned, (entry, baseline))):
                continue  # They are another teacher's candidates.
            for scope, datasets in results.pools.items():
                comparisons.add(
                    [results.full_title(entry), results.full_title(baseline), scope.label],
                    gains(results, entry, baseline, datasets),
                    teacher,
                )
    comparisons.table.notes = [
        "Better and worse mean that the interval lies wholly above or below zero.",
        *pool_notes(results),
        *interval_notes(results),
    ]
    if pairs:
        yield comparisons.table


def _natural_pairs(results: Results) -> Iterator[Pair]:
    for entry in results.experiment.methods:
        # The same method without this entry's own settings comes first.
        method: str | None = entry.method
        while method:
            baseline = results.student(method, None)
            if baseline and baseline.label != entry.label:
                yield Pair("student", entry.label, baseline.label)
                break
            method = _simpler(method)
    for teacher in results.teachers:
        candidates = results.series("teacher", teacher)
        plain = {results.method(s): s.label for s in candidates if s.label == results.method(s)}
        for series in candidates:
            options = (plain.get(results.method(series)), plain.get("erm"))
            if label := next((o for o in options if o and o != series.label), None):
                yield Pair("teacher", series.label, label)


def _simpler(method: str) -> str | None:
    entry = entry_of(method)
    return BASELINES.get(method, entry.extends or ("kd" if entry.distils else "erm"))


def _series(results: Results, pair: Pair, label: str, teacher: str | None) -> Series:
    taught = pair.role == "teacher" or not results.is_planned(Series("student", label, None))
    return Series(pair.role, label, teacher if taught else None)


def _needs_teacher(results: Results, pair: Pair) -> bool:
    return not all(results.is_planned(Series(pair.role, label, None)) for label in pair[1:])

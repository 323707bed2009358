"""An entry of `compare`. Only the report reads it, so changing it trains nothing."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

from readout_kd.config.fields import Name, Section, known
from readout_kd.config.methods import Variant
from readout_kd.util.names import find_name


class Pair(NamedTuple):
    """A comparison, with its labels as their entries spell them."""

    role: Literal["student", "teacher"]
    entry: str
    baseline: str


class Comparison(Section):
    """The report gives `entry` minus `baseline`. Both are labels."""

    entry: Name
    baseline: Name

    @classmethod
    def arrange(cls, given: Any) -> dict[str, Any]:
        if isinstance(given, list | tuple) and len(given) == 2:
            return {"entry": given[0], "baseline": given[1]}
        if not isinstance(given, Mapping):
            raise ValueError("each comparison is two labels, as in `compare: [[mine, kd]]`.")
        return super().arrange(given)

    def resolve(self, methods: Sequence[Variant], algorithms: Sequence[Variant]) -> Pair:
        """Two students if `methods` has both labels, and otherwise two teachers."""
        students, teachers = [e.label for e in methods], [e.label for e in algorithms]
        entry, baseline = (
            _label(typed, [*students, *teachers]) for typed in (self.entry, self.baseline)
        )
        if entry == baseline:
            raise ValueError(f"'{entry}' is compared with itself.")
        if entry in students and baseline in students:
            return Pair("student", entry, baseline)
        if entry in teachers and baseline in teachers:
            return Pair("teacher", entry, baseline)
        raise ValueError(
            f"'{entry}' and '{baseline}' must both be in `methods`, or both be `algorithms` that "
            "train a teacher."
        )


def check_comparisons(
    comparisons: Sequence[Comparison], methods: Sequence[Variant], algorithms: Sequence[Variant]
) -> None:
    for index, comparison in enumerate(comparisons):
        try:
            comparison.resolve(methods, algorithms)
        except ValueError as error:
            raise ValueError(f"compare[{index}]: {error}") from None


def _label(typed: str, labels: Sequence[str]) -> str:
    # `known` reads "kd+f" as kd_f, which would miss a label that has a plus of its own.
    return find_name(typed, labels) or known(typed, labels, "entry labelled")

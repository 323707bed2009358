"""The time of a training step on a CPU, loading included."""

from functools import partial
from typing import Any

from numpy.typing import NDArray
from scipy import stats

from benchmarks.harness import Inputs, heading, row
from benchmarks.step_cases import CYCLE, DINOV2, OTHER_MODELS, Case, baseline_steps, our_steps
from benchmarks.turns import WARM_UP, take_turns
from readout_kd.spec.entries import entry_of

# A turn has about this many, counting one image of each step: one step at 224 px, five at 96 px.
PIXELS_PER_TURN = 224**2
CYCLES, TURNS_PER_CYCLE = 6, 10
FURTHER_METHODS = {
    "erm": ("swad", "miro", "sagm", "erm_plus_plus"),
    "kd": ("dkd", "dist", "kd_standardized"),
}


def run(inputs: Inputs) -> None:
    _compare(inputs, "ERM", [Case("erm"), Case("erm", size=96)], turns=24)
    sides = [partial(our_steps, inputs, Case(method, size=96)) for method in ("kd_f_adj", "kd")]
    times = take_turns(sides, CYCLES * TURNS_PER_CYCLE, CYCLE // TURNS_PER_CYCLE)
    by_cycle = times.reshape(CYCLES, TURNS_PER_CYCLE, 2).mean(1)
    print(f"\nThe time of kd_f_adj over that of kd, at 96 px: {_ratio(*by_cycle.T)}")


def other_models(inputs: Inputs) -> None:
    _compare(inputs, "Other models and sizes", OTHER_MODELS, turns=6)


def dinov2(inputs: Inputs) -> None:
    """With every layer training, so that both sides do the same arithmetic."""
    _compare(inputs, "The student of fit", [DINOV2], turns=6)


def further_methods(inputs: Inputs) -> None:
    """Each is a whole run's steps, so that every phase of a method counts."""
    turns, steps = 16, 2
    heading(
        f"Further methods: a step of 96 images at 64 px, as the mean of {turns} turns",
        *("Method", "Against", "ms", "Ratio, with 95% interval", "Implied by its passes"),
    )
    inputs.store(64)
    for base, others in FURTHER_METHODS.items():
        cases = [Case(name, size=64, steps=WARM_UP + turns * steps) for name in (base, *others)]
        usual, *times = take_turns([partial(our_steps, inputs, c) for c in cases], turns, steps).T
        for name, own in zip(others, times, strict=True):
            row(name, base, f"{own.mean():.0f}", _ratio(own, usual), entry_of(name).cost)


def _compare(inputs: Inputs, title: str, cases: list[Case], turns: int) -> None:
    heading(
        f"{title}: a step of 96 images, as the mean of {turns} turns",
        *("Model", "Size", "fp32 ms", "bf16 autocast ms", "Ours ms", "Ratio, with 95% interval"),
    )
    for case in cases:
        inputs.store(case.size)
        sides = [
            partial(baseline_steps, inputs, case),
            partial(baseline_steps, inputs, case._replace(bf16=True)),
            partial(our_steps, inputs, case),
        ]
        plain, autocast, ours = take_turns(sides, turns, PIXELS_PER_TURN // case.size**2).T
        means = (f"{times.mean():.0f}" for times in (plain, autocast, ours))
        row(case.model, case.size, *means, _ratio(plain, ours))


def _ratio(slow: NDArray[Any], fast: NDArray[Any]) -> str:
    """Of the total times, with a paired t-interval by the delta method."""
    ratio = slow.mean() / fast.mean()
    error = stats.sem(slow - ratio * fast) / fast.mean()
    low, high = stats.t.interval(0.95, len(slow) - 1, ratio, error)
    return f"{ratio:.2f}× [{low:.2f}, {high:.2f}]"

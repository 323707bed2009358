"""Which values stand for black and white in an image of more than 8 bits.

A 16-bit file doesn't say that its camera gives 12 bits, and one dark picture can't show it. So the
range is found for a whole domain, and a trained model records it.
"""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

SENSOR_BITS = (8, 10, 12, 14, 16)
# Resampling and calibration push floats a little past their range.
FLOAT_OVERSHOOT = 0.25
# Hot pixels are this rare, in percent.
OUTLIERS = 0.1
MAX_SAMPLED = 2**20
# Maps mark missing data with numbers such as -3.4e38.
NO_DATA = 1e30


class ValueRange(NamedTuple):
    # How the file stores its values: "unsigned", "signed" or "float".
    kind: str
    low: float
    high: float

    def holds(self, other: ValueRange) -> bool:
        slack = FLOAT_OVERSHOOT * (self.high - self.low) if self.kind == "float" else 0
        inside = self.low - slack <= other.low and other.high <= self.high + slack
        return self.kind == other.kind and inside


def extremes(values: NDArray[Any]) -> ValueRange:
    """The least and greatest values of one image, without stray pixels."""
    kind = {"u": "unsigned", "i": "signed", "f": "float"}[values.dtype.kind]
    sampled = values.ravel()[:: 1 + values.size // MAX_SAMPLED]
    sampled = sampled[np.abs(sampled) < NO_DATA]
    if not sampled.size:
        return ValueRange(kind, 0, 0)
    low, high = np.percentile(sampled, [OUTLIERS, 100 - OUTLIERS], method="nearest")
    if low == high:  # The rare pixels are the whole picture.
        low, high = sampled.min(), sampled.max()
    return ValueRange(kind, float(low), float(high))


def shared_ranges(images: Iterable[ValueRange]) -> list[ValueRange]:
    """For each kind of file, the narrowest usual range that holds all these images' extremes."""
    joint: dict[str, ValueRange] = {}
    for kind, low, high in images:
        known = joint.get(kind, ValueRange(kind, low, high))
        joint[kind] = ValueRange(kind, min(low, known.low), max(high, known.high))
    return sorted(map(_usual_range, joint.values()))


def range_for(image: ValueRange, known: Iterable[ValueRange]) -> ValueRange:
    """The narrowest known range that holds an image's extremes, or else one of its own."""
    fitting = [candidate for candidate in known if candidate.holds(image)]
    return min(fitting, key=lambda r: r.high - r.low, default=_usual_range(image))


def to_eight_bits(values: NDArray[Any], used: ValueRange) -> NDArray[np.uint8]:
    scaled = np.subtract(values, used.low, dtype=np.float32)
    scaled[~(np.abs(scaled) < NO_DATA)] = 0
    scaled *= 255 / (used.high - used.low)
    return scaled.clip(0, 255, out=scaled).round(out=scaled).astype(np.uint8)


def plain_range(values: NDArray[Any]) -> tuple[float, float]:
    """The range that a file implies if its sensor's depth is not taken into account."""
    if values.dtype.kind == "f":
        return 0, 1 if values.max() <= 1 else 255
    return 0, 65535


def _usual_range(found: ValueRange) -> ValueRange:
    kind = found.kind
    usual = [ValueRange(kind, 0, 1), ValueRange(kind, -1, 1)] if kind == "float" else []
    usual += [ValueRange(kind, 0, 2**bits - 1) for bits in SENSOR_BITS]
    for candidate in usual:
        wasted = candidate.high > 1 and found.low < 0 and found.high < -4 * found.low
        if candidate.holds(found) and not wasted:
            return candidate
    # Such as CT's -1024 to 3071.
    low = -_power_of_two(-found.low) if found.low < 0 else 0
    return ValueRange(kind, low, low + _power_of_two(found.high - low + 1) - 1)


def _power_of_two(at_least: float) -> int:
    return int(2 ** max(1, math.ceil(math.log2(at_least))))

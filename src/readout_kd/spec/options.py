"""The words in which settings are declared: their limits, and their ranges in a random search."""

import operator
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, ClassVar, NamedTuple

import numpy as np

LIMITS = {"gt": operator.gt, "ge": operator.ge, "lt": operator.lt, "le": operator.le}


def bounded(default: Any, **limits: float) -> Any:
    """A dataclass field with limits (`gt`, `ge`, `lt`, `le`) that the config enforces."""
    return field(default=default, metadata=limits)


def some_of(*members: Any) -> Any:
    """A tuple that lists some of `members`, in no particular order. By default it lists all."""
    return field(default=members, metadata={"members": members})


def within(value: Any, limits: Mapping[str, Any]) -> bool:
    return value is None or all(LIMITS[name](value, limit) for name, limit in limits.items())


@dataclass(frozen=True)
class Strict:
    __pydantic_config__: ClassVar[dict[str, Any]] = {"extra": "forbid", "allow_inf_nan": False}


@dataclass(frozen=True)
class MethodOptions(Strict):
    def __post_init__(self) -> None:
        """Checks the tuples, which pydantic's limits don't reach and JSON gives back as lists."""
        for option in fields(self):
            if not isinstance(value := getattr(self, option.name), list | tuple):
                continue
            if members := option.metadata.get("members"):
                if not value or not set(value) <= set(members):
                    listed = f"{', '.join(map(str, members[:-1]))} and {members[-1]}"
                    raise ValueError(f"`{option.name}` must list some of {listed}")
                value = sorted(set(value))
            limits = option.metadata.get("each", {})
            if not all(within(item, limits) for item in value):
                raise ValueError(f"`{option.name}` has a value outside its limits, {limits}")
            object.__setattr__(self, option.name, tuple(value))


class Powers(NamedTuple):
    """`base` to a power that is uniform between `low` and `high`."""

    base: float
    low: float
    high: float

    def draw(self, rng: np.random.Generator) -> float:
        # Rounded, so that another machine's last digit doesn't make it another setting.
        return float(f"{self.base ** rng.uniform(self.low, self.high):.6g}")

    @property
    def extremes(self) -> tuple[float, ...]:
        return float(self.base) ** self.low, float(self.base) ** self.high


class Choice:
    """One of `values`, each as likely as another."""

    def __init__(self, *values: Any) -> None:
        self.extremes = values

    def draw(self, rng: np.random.Generator) -> Any:
        return self.extremes[rng.integers(len(self.extremes))]

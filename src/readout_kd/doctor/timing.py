"""Timing work on a device that runs ahead of the host."""

import subprocess
import sys
from collections.abc import Iterator
from itertools import islice
from time import perf_counter
from typing import Any

from readout_kd.runtime import Runtime
from readout_kd.runtime.capture import WARM_UP_STEPS

SECONDS_TO_TIME = 1.5
# More steps than `seconds_each` can take.
ENOUGH_STEPS = 10**6
_IMPORTS = """
from readout_kd.util.startup import quick_imports
with quick_imports():
    import readout_kd.train.run
"""


def seconds_for(steps: Iterator[Any], count: int, runtime: Runtime) -> float:
    runtime.synchronize()
    began = perf_counter()
    for _ in islice(steps, count):
        pass
    runtime.synchronize()
    return perf_counter() - began


def first_steps(runtime: Runtime) -> int:
    """Those that also allocate, compile or capture."""
    return WARM_UP_STEPS + 1 if runtime.captured else 1


def seconds_each(steps: Iterator[Any], runtime: Runtime) -> float:
    """The mean over a second or two. Waiting after every step would slow a GPU down."""
    spent, done = 0.0, 0
    while spent < SECONDS_TO_TIME:
        count = max(1, done // 2)
        spent += seconds_for(steps, count, runtime)
        done += count
    return spent / done


def import_seconds() -> float:
    """What every job spends before its first line of work, and in exiting."""
    began = perf_counter()
    subprocess.run([sys.executable, "-P", "-c", _IMPORTS], check=True)
    return perf_counter() - began

"""Timing sides against each other on a shared CPU, whose speed drifts within a minute."""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from itertools import islice
from multiprocessing import get_context
from typing import Any

import numpy as np
from numpy.typing import NDArray

WARM_UP = 3
# Long enough for the last side's threads to stop spinning.
PAUSE = 0.2

_steps: Iterator[Any]


def take_turns(sides: list[Callable[[], Iterator[Any]]], turns: int, steps: int) -> NDArray[Any]:
    """Milliseconds a step, as [turns, sides]. Each side keeps a process of its own throughout."""
    with ExitStack() as stack:
        pools = [
            stack.enter_context(ProcessPoolExecutor(1, get_context("spawn"), _start, (side,)))
            for side in sides
        ]

        def turn(count: int) -> list[float]:
            return [pool.submit(_advance, count).result() for pool in pools]

        turn(WARM_UP)
        return np.array([turn(steps) for _ in range(turns)])


def _start(side: Callable[[], Iterator[Any]]) -> None:
    global _steps
    _steps = side()


def _advance(count: int) -> float:
    time.sleep(PAUSE)
    started = time.perf_counter()
    for _ in islice(_steps, count):
        pass
    return 1000 * (time.perf_counter() - started) / count

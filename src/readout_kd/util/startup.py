"""Getting large libraries imported sooner."""

import atexit
import gc
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def quick_imports() -> Iterator[None]:
    """Imports make up to a million objects that live until exit. Don't search them for garbage."""
    atexit.register(_silence_shutdown)
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def _silence_shutdown() -> None:
    """Triton would list its frozen objects as leaks. Collecting them instead takes a second.

    Python prints a traceback, or the message of `sys.exit`, before it comes here.
    """
    sys.stderr.flush()
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)

"""Failures that are reported as a message, with no traceback."""

import sys
from collections.abc import Callable
from functools import wraps


class UserError(Exception):
    """A problem with a config, a dataset or a result file. The message says what to change."""


class Diverged(UserError):
    """Training produced a value that is not finite."""


def plainly[**Arguments, Result](
    function: Callable[Arguments, Result],
) -> Callable[Arguments, Result]:
    """End the process on a user's mistake, which Snakemake would wrap in a traceback."""

    @wraps(function)
    def wrapped(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        try:
            return function(*args, **kwargs)
        except UserError as error:
            sys.exit(f"Error: {error}")

    return wrapped

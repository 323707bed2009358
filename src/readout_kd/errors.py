"""Failures that are reported as a message, with no traceback."""


class UserError(Exception):
    """A problem with a config, a dataset or a result file. The message says what to change."""


class Diverged(UserError):
    """Training produced a value that is not finite."""

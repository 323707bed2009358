"""A run's history as TensorBoard's event files, if TensorBoard is installed."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

FOLDER = "tensorboard"

Row = dict[str, float]


@contextmanager
def event_log(folder: Path, earlier: list[Row]) -> Iterator[Callable[[Row], None]]:
    """Yields a function that logs a row of the history. `earlier` rows are logged again first."""
    if find_spec("tensorboard") is None:
        yield lambda row: None
        return
    from torch.utils.tensorboard import SummaryWriter

    # A killed attempt may have logged steps beyond its last save.
    shutil.rmtree(folder / FOLDER, ignore_errors=True)
    with SummaryWriter(folder / FOLDER) as writer:

        def log_row(row: Row) -> None:
            for name in row.keys() - {"step"}:
                writer.add_scalar(name, row[name], int(row["step"]))
            writer.flush()

        for row in earlier:
            log_row(row)
        yield log_row

"""Choosing a fold's teacher by source validation. Held-out accuracy is never read."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from readout_kd.errors import UserError
from readout_kd.spec.records import MODEL, RECORD, RunRecord, best_by_validation
from readout_kd.util.files import read_versioned, write_json
from readout_kd.util.names import slug
from readout_kd.util.progress import log

FORMAT = 1


def describe_selection(candidates: Iterable[RunRecord]) -> dict[str, Any]:
    candidates = list(candidates)
    winner = best_by_validation(candidates)
    if winner is None:
        names = ", ".join(record.settings.name for record in candidates)
        raise UserError(f"No teacher can be selected: all diverged ({names}). Try a lower `lr`.")
    return {
        "format": FORMAT,
        "selected": winner.settings.name,
        "weights": winner.files[MODEL],
        "val_acc": {record.settings.name: record.val_acc for record in candidates},
    }


def select_teacher(records: Iterable[Path], path: Path) -> None:
    """Keeps the winner's weights, and every run's scores and predictions."""
    records = list(records)
    candidates = [RunRecord.read(record) for record in records]
    for record in candidates:
        if record.failure:
            log.warning("Passing over %s. %s", record.settings.name, record.failure)
    selection = describe_selection(candidates)
    winner = path.parent / slug(selection["selected"])
    if not (winner / MODEL).exists():
        raise UserError(f"{winner} now wins, but its weights are gone. Run again to retrain it.")
    write_json(path, selection)
    for loser in {record.parent for record in records} - {winner}:
        (loser / MODEL).unlink(missing_ok=True)
    log.info("Selected %s.", selection["selected"])


def selection_is_current(candidates: Iterable[RunRecord], path: Path) -> bool:
    with suppress(FileNotFoundError, UserError):
        return read_versioned(path, FORMAT) == describe_selection(candidates)
    return False


def selected_folder(path: Path) -> Path:
    return path.parent / slug(read_versioned(path, FORMAT)["selected"])


def selected_record(path: Path) -> RunRecord:
    return RunRecord.read(selected_folder(path) / RECORD)

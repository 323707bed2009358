"""Choosing a fold's teacher by source validation. Held-out accuracy is never read."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from readout_kd.errors import UserError
from readout_kd.plan.best_dg import followed_run
from readout_kd.runs import store
from readout_kd.spec.catalog import BEST_DG
from readout_kd.spec.records import MODEL, SELECTION_FORMAT, RunRecord, best_by_validation
from readout_kd.util.files import place_file, read_versioned, write_json
from readout_kd.util.names import slug
from readout_kd.util.progress import log


def describe_selection(candidates: Iterable[RunRecord]) -> dict[str, Any]:
    candidates = list(candidates)
    winner = best_by_validation(candidates)
    if winner is None:
        names = ", ".join(record.settings.name for record in candidates)
        raise UserError(f"No teacher can be selected: all diverged ({names}). Try a lower `lr`.")
    followed = followed_run(candidates) or winner
    return {
        "format": SELECTION_FORMAT,
        "selected": winner.settings.name,
        "weights": winner.files[MODEL],
        "val_acc": {record.settings.name: record.val_acc for record in candidates},
        **({} if followed is winner else {BEST_DG: followed.settings.name}),
    }


def select_teacher(records: Iterable[Path], path: Path, keep_unselected: bool = True) -> None:
    """Only the winner's folder keeps its weights. The run store may keep the others'."""
    candidates = {record.parent: RunRecord.read(record) for record in records}
    for record in candidates.values():
        if record.failure:
            log.warning("Passing over %s. %s", record.settings.name, record.failure)
    selection = describe_selection(candidates.values())
    winner = path.parent / slug(selection["selected"])
    with store.locked():
        homes = {folder: store.keep(folder) or folder for folder in candidates}
        if not (homes[winner] / MODEL).exists():
            raise UserError(
                f"{winner} now wins, but its weights are gone. Run again to retrain it."
            )
        if not (winner / MODEL).exists():
            place_file(homes[winner] / MODEL, winner / MODEL, link=True)
        write_json(path, selection)
        for loser in candidates.keys() - {winner}:
            for folder in [loser] if keep_unselected else [loser, homes[loser]]:
                (folder / MODEL).unlink(missing_ok=True)
    log.info("Selected %s.", selection["selected"])


def selection_is_current(candidates: Iterable[RunRecord], path: Path) -> bool:
    with suppress(FileNotFoundError, UserError):
        return read_versioned(path, SELECTION_FORMAT) == describe_selection(candidates)
    return False

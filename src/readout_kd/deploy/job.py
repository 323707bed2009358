"""An export job: take the export from the store, or make it."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from readout_kd.errors import UserError
from readout_kd.runs import store
from readout_kd.runs.exports import CARD, keep_export, restore_export
from readout_kd.spec.records import MODEL, RunRecord, best_by_validation
from readout_kd.util.progress import log
from readout_kd.util.startup import quick_imports


def export_job(
    trials: Iterable[Path],
    teachers: Mapping[str, Mapping[str, str]],
    folder: Path,
    force: bool = False,
) -> None:
    """`trials` are one student's records.

    If it distils, `teachers` has the `model` and `weights` of each of its teacher's candidates.
    """
    (folder / CARD).unlink(missing_ok=True)  # It describes the model that was here before.
    records = {path.parent: RunRecord.read(path) for path in trials}
    if (best := best_by_validation(records.values())) is None:
        raise UserError(f"There is no model to export to {folder}: its training diverged.")
    if force or not restore_export(best.files[MODEL], folder):
        with quick_imports():
            from readout_kd.deploy.export import export_model

        run = next(run for run, record in records.items() if record is best)
        origins: dict[str, Mapping[str, str]] = {
            "student": {"model": best.settings.model, "weights": best.settings.weights}
        }
        if teachers and best.selected:
            origins["teacher"] = teachers[best.selected]
        export_model(best.verified_model(run), origins, folder)
        with store.locked():
            keep_export(folder)
    log.info("Exported to %s", folder)

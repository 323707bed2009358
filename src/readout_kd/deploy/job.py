"""An export job: take the export from the store, or make it."""

import json
from pathlib import Path
from typing import Any

from readout_kd.deploy.seen import write_training_images
from readout_kd.errors import UserError
from readout_kd.runs import store
from readout_kd.runs.exports import BASIS, CARD, OPTIONAL_FILES, keep_export, restore_export
from readout_kd.spec.entries import entry_of
from readout_kd.spec.records import MODEL, RunRecord, best_by_validation, selected_folder
from readout_kd.train.job import open_images
from readout_kd.util.progress import log
from readout_kd.util.startup import quick_imports


def export_job(arguments: dict[str, Any], folder: Path) -> None:
    """`arguments` are the planner's. Only a final model has a `choice`."""
    for name in (CARD, *OPTIONAL_FILES):  # They describe the model that was here before.
        (folder / name).unlink(missing_ok=True)
    choice = json.loads(Path(arguments["choice"]).read_bytes()) if "choice" in arguments else {}
    trials = map(Path, (choice or arguments)["trials"])
    records = {path.parent: RunRecord.read(path) for path in trials}
    if (best := best_by_validation(records.values())) is None:
        raise UserError(f"There is no model to export to {folder}: its training diverged.")
    basis = choice.get("basis", "int8" if arguments["int8"] else "")
    if arguments["force"] or not restore_export(best.files[MODEL], basis, folder):
        with quick_imports():
            from readout_kd.deploy.export import export_model, origin
            from readout_kd.deploy.latency import teacher_latency_ms

        run, spec = next(run for run, own in records.items() if own is best), best.settings
        origins = {"student": origin(spec.model, spec.weights)}
        if best.selected and entry_of(spec.method).distils:
            origins["teacher"] = origin(**arguments["teachers"][spec.teacher][best.selected])
        facts: dict[str, Any] = {"origins": origins, BASIS: basis}
        if choice:
            write_training_images(open_images(arguments), spec.fold, folder)
            facts["teacher_latency_ms"] = {
                teacher: teacher_latency_ms(selected_folder(Path(selection)))
                for teacher, selection in arguments["selections"].items()
            }
        int8_images = open_images(arguments) if arguments["int8"] else None
        export_model(
            best.verified_model(run), folder, facts, choice.get("temperature"), int8_images
        )
        with store.locked():
            keep_export(folder)
    log.info("Exported to %s", folder)

"""Before any job: keep what an experiment's folders hold, and show what the store already has."""

from contextlib import suppress
from pathlib import Path

from readout_kd.plan.grid import SELECTED, teacher_fold_of
from readout_kd.plan.status import Status
from readout_kd.runs import live, store
from readout_kd.runs.exports import export_folders, keep_export
from readout_kd.runs.identity import known
from readout_kd.spec.settings import RunSpec
from readout_kd.util.names import slug


def arrange(status: Status) -> int:
    """Returns how many runs came back from the store. An outdated one stays until its job."""
    plan = status.plan
    with store.locked():
        for folder in store.shown_folders(plan.root):
            store.keep(folder)
        for folder in export_folders(plan.root):
            keep_export(folder)
        found = (store.read_stored(run.folder) for run in status.runs.values())
        live.note_wanted(plan.root, (stored["id"] for stored in found if stored))
        to_show = [spec for spec in status.runs if not _is_shown(status, spec)]
        # Homes first: showing one run may replace the folder in which another was found.
        homes = {spec: store.keep(status.folder(spec)) for spec in to_show}
        for spec in to_show:
            record, home = status.records[spec], homes[spec]
            assert home is not None
            with_model = spec.role == "student" or record is status.winner(teacher_fold_of(spec))
            store.show(store.Run(record, home), status.inputs(spec), plan.folder(spec), with_model)
        _hide_unplanned(status)
    return sum(status.folder(spec) != plan.folder(spec) for spec in to_show)


def _is_shown(status: Status, spec: RunSpec) -> bool:
    record = status.records[spec]
    complete = known(status.inputs(spec)).items() <= record.inputs.items() and record.id
    in_place = status.folder(spec) == status.plan.folder(spec) and status.shown[spec] == record
    return bool(complete and in_place)


def _hide_unplanned(status: Status) -> None:
    """Datasets that the config doesn't list are left as they are."""
    plan = status.plan
    planned = {*map(plan.folder, plan.runs), *map(plan.selection, plan.candidates)}
    for dataset in map(slug, (dataset.name for dataset in plan.experiment.datasets)):
        for folder in set(store.shown_folders(plan.root, dataset)) - planned:
            if store.read_stored(folder):
                store.hide(folder)
                _remove_empty_parents(folder, plan.root)
        for path in set(plan.root.glob(f"teachers/{dataset}/*/*/*/{SELECTED}")) - planned:
            path.unlink()
            _remove_empty_parents(path, plan.root)


def _remove_empty_parents(path: Path, root: Path) -> None:
    with suppress(OSError):
        for parent in path.relative_to(root).parents[:-1]:
            (root / parent).rmdir()

"""The run store, `results/_runs/`: every finished run, once, whichever experiments show it.

An experiment's own folders show runs from here. They hold real files, with weights as hard links,
so they stay whole when copied. Each step below leaves the store whole if it is killed.
"""

import json
import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock

from readout_kd.errors import UserError
from readout_kd.runs.identity import Inputs, known, without_labels
from readout_kd.spec.paths import RUNS
from readout_kd.spec.records import FORMAT, MODEL, RECORD, RunRecord
from readout_kd.spec.settings import Fold, RunSpec
from readout_kd.util.files import (
    NewerFormat,
    atomic_folder,
    digest,
    exclusive,
    place_file,
    read_versioned,
    remove_folder,
    write_json,
    write_text,
)
from readout_kd.util.names import slug

# Format 2 kept a second copy of the record, for when Snakemake had deleted the first.
_RECORDS = (RECORD, ".finished.json")
TRAINING_PREFIX = "training-"
# In a training folder: the documented folder that its run is meant for.
DESTINATION = ".destination"


class Run(NamedTuple):
    record: RunRecord
    folder: Path


def locked() -> AbstractContextManager[None]:
    """Hold this from keeping a run until it is shown, so that it can't be pruned in between."""
    return exclusive(RUNS)


def stored_runs(fold: Fold) -> list[Run]:
    """All with this held-out domain and seed, the latest first."""
    runs = []
    for path in _fold_folder(fold.held_out, fold.seed).glob(f"[0-9a-f]*/{RECORD}"):
        try:
            runs.append((path.stat().st_mtime_ns, Run(RunRecord.read(path), path.parent)))
        except NewerFormat:
            raise
        except UserError, FileNotFoundError:
            continue  # Damaged, just pruned, or of a method whose file is gone.
    return [
        run for _, run in sorted(runs, key=lambda pair: (pair[0], pair[1].folder), reverse=True)
    ]


def training_folder(spec: RunSpec, inputs: Inputs) -> Path:
    """Where a run trains and saves its state. Equal runs of two experiments get the same one."""
    name = TRAINING_PREFIX + digest([asdict(without_labels(spec)), dict(inputs)])
    return _fold_folder(spec.fold.held_out, spec.fold.seed) / name


def training_lock(training: Path, blocking: bool = True) -> FileLock:
    """It lies outside the folder, which is deleted while the lock is held."""
    (locks := training.parent / ".locks").mkdir(parents=True, exist_ok=True)
    return FileLock(locks / training.name, blocking=blocking)


def read_stored(folder: Path) -> dict[str, Any] | None:
    """A run's record as plain data, with its `id`. This needs no method's file."""
    for name in _RECORDS:
        try:
            stored = read_versioned(folder / name, FORMAT, ("settings", "files"))
        except NewerFormat:
            raise
        except UserError, FileNotFoundError:
            continue
        return stored | {"id": stored.get("id") or digest(stored)}
    return None


def home_of(stored: dict[str, Any]) -> Path:
    fold = stored["settings"]["fold"]
    return _fold_folder(fold["held_out"], fold["seed"]) / slug(stored["id"])


def keep(folder: Path) -> Path | None:
    """Put the run in `folder`, if there is one, into the store. Returns its place there."""
    if (stored := read_stored(folder)) is None:
        return None
    if (home := home_of(stored)).exists():
        _place_files(folder, home)
        if read_stored(home) is None:
            write_json(home / RECORD, stored | {"format": FORMAT})
    else:
        with atomic_folder(home) as draft:
            _place_files(folder, draft)
            write_json(draft / RECORD, stored | {"format": FORMAT})
    return home


def show(run: Run, inputs: Inputs, folder: Path, with_model: bool = True) -> None:
    """Make `folder` hold `run`, with the labels in its record. What it held is kept."""
    home = keep(run.folder)
    assert home is not None
    stored = json.loads((home / RECORD).read_bytes())
    # An earlier format's run gains the digests that it lacked, so that later edits are noticed.
    stored["inputs"] |= known(inputs)
    write_json(home / RECORD, stored)
    hide(folder)
    _place_files(home, folder, with_model)
    labels = {"settings": asdict(run.record.settings), "selected": run.record.selected}
    write_json(folder / RECORD, stored | labels)


def begin(folder: Path, training: Path) -> None:
    """Clear a documented folder for the run that `training` is to hold."""
    with locked():
        hide(folder)
        folder.mkdir(parents=True)
        write_text(training / DESTINATION, str(folder))


def finish(run: Run, inputs: Inputs, folder: Path, training: Path) -> None:
    with locked():
        show(run, inputs, folder)
        remove_folder(training)


def hide(folder: Path) -> None:
    """Empty a folder of its run, which is kept."""
    keep(folder)
    for name in _RECORDS:
        (folder / name).unlink(missing_ok=True)
    with suppress(FileNotFoundError):
        shutil.rmtree(folder)


def shown_folders(experiment: Path, dataset: str = "*") -> Iterator[Path]:
    """The run folders under `results/<name>`, whatever they hold."""
    yield from experiment.glob(f"teachers/{dataset}/*/seed*/*/*/")
    yield from experiment.glob(f"students/{dataset}/*/seed*/*/")


def _fold_folder(held_out: str | None, seed: int) -> Path:
    return RUNS / f"{'_all' if held_out is None else slug(held_out)}-seed{seed}"


def _place_files(source: Path, target: Path, with_model: bool = True) -> None:
    """Those that `target` lacks. Only weights are linked: an edit to a link would reach both."""
    for path in source.rglob("[!.]*"):
        name = path.relative_to(source)
        wanted = path.is_file() and str(name) != RECORD and (with_model or str(name) != MODEL)
        if wanted and not (target / name).exists():
            place_file(path, target / name, link=str(name) == MODEL)

"""Finding and deleting the stored runs that no experiment shows any longer."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from filelock import Timeout
from tqdm import tqdm

from readout_kd.runs import live, store
from readout_kd.runs.exports import EXPORTS, export_folders, exported, model_of
from readout_kd.spec.paths import RESULTS, RUNS
from readout_kd.spec.records import MODEL, RECORD
from readout_kd.util.files import DRAFT, remove_folder


@dataclass
class Unused:
    runs: dict[Path, dict[str, Any]] = field(default_factory=dict)
    # Exports of those runs, saved states that no job will resume, and what killed commands left.
    others: list[Path] = field(default_factory=list)
    # The weights of current teachers that no experiment has selected.
    unselected: list[Path] = field(default_factory=list)


def find_unused() -> Unused:
    unused = Unused()
    # Runs by id, and exports by their model's digest.
    shown: set[str] = set()
    with_model: set[str] = set()
    models: set[str | None] = set()
    for experiment in _experiments():
        with_model.update(live.wanted(experiment))
        models.update(found[0] for found in map(exported, export_folders(experiment)) if found)
        for folder in store.shown_folders(experiment):
            if stored := store.read_stored(folder):
                (with_model if (folder / MODEL).exists() else shown).add(stored["id"])
    for folder in RUNS.glob(f"*/{store.TRAINING_PREFIX}*"):
        if _is_abandoned(folder):
            unused.others.append(folder)
        elif stored := store.read_stored(folder):
            with_model.add(stored["id"])
    for folder in sorted(RUNS.glob("*-seed*/[0-9a-f]*")):
        if (stored := store.read_stored(folder)) is None:
            unused.others.append(folder)
        elif stored["id"] not in shown and stored["id"] not in with_model:
            unused.runs[folder] = stored
        else:
            models.add(stored["files"].get(MODEL))
            teacher = stored["settings"]["role"] == "teacher"
            if teacher and stored["id"] not in with_model and (folder / MODEL).exists():
                unused.unselected.append(folder / MODEL)
    unused.others += [folder for folder in EXPORTS.glob("[!.]*") if model_of(folder) not in models]
    unused.others += RUNS.glob(f"*/{DRAFT}*")
    return unused


def prune(delete: bool, unselected: bool) -> Iterator[str]:
    """Yields the lines to print."""
    if not RUNS.is_dir():
        yield f"There is no {RUNS} here, so there is nothing to prune."
        return
    with ExitStack() as held:
        for experiment in _experiments() if delete else []:
            held.callback(live.claim(experiment).release)
        held.enter_context(store.locked())
        unused = find_unused()
        yield from _listing(unused)
        doomed = [*unused.runs, *unused.others, *(unused.unselected if unselected else [])]
        if doomed and not delete:
            yield f"Nothing was deleted. Add --yes to free {_size(doomed)}."
        elif doomed:
            freed = _size(doomed)
            for path in doomed:
                (remove_folder if path.is_dir() else Path.unlink)(path)
            yield f"Deleted {freed}."


def superseded_summary(unused: Unused) -> str:
    return f"Superseded runs in {RUNS}: {len(unused.runs):,} ({_size(list(unused.runs))})."


def _listing(unused: Unused) -> Iterator[str]:
    groups: dict[str, list[Path]] = defaultdict(list)
    for folder, stored in unused.runs.items():
        settings = stored["settings"]
        kind = f"{settings['role']} {settings['model']}, {settings['method']}"
        scale = f"{settings['train']['steps']:,} steps at {settings['image_size']} px"
        groups[f"{settings['fold']['dataset']}: {kind}, {scale}"].append(folder)
    yield superseded_summary(unused)
    for name, folders in sorted(groups.items()):
        took = tqdm.format_interval(sum(unused.runs[folder]["seconds"] for folder in folders))
        yield f"  {len(folders):>4} × {name}: {_size(folders)}, trained in {took}"
    if unused.others:
        yield f"Their exports, and what stopped jobs left: {_size(unused.others)}."
    if unused.unselected:
        yield (
            f"Weights of current teachers that weren't selected: {_size(unused.unselected)}. "
            "They are deleted only with --unselected."
        )


def _experiments() -> list[Path]:
    return [folder for folder in RESULTS.glob("*/") if folder != RUNS]


def _is_abandoned(training: Path) -> bool:
    """Whether no job is at work in it, and another run has taken the place that it was for."""
    with suppress(Timeout, FileNotFoundError), store.training_lock(training, blocking=False):
        destination = Path((training / store.DESTINATION).read_text(encoding="utf-8"))
        return (destination / RECORD).exists() or not destination.parent.exists()
    return False


def _size(paths: list[Path]) -> str:
    files = (file for path in paths for file in (path, *path.rglob("*")) if file.is_file())
    sizes = {(status := file.stat()).st_ino: status.st_size for file in files}
    return str(tqdm.format_sizeof(sum(sizes.values()), "B"))

"""Exports in the run store, each under the digest of the model that it was made from."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from readout_kd.spec.model_files import CONFIG, KEY, ONNX
from readout_kd.spec.paths import RUNS
from readout_kd.spec.records import MODEL, PREDICTIONS, RunRecord
from readout_kd.util.files import atomic_folder, file_digest, place_file

EXPORTS = RUNS / "exports"
CARD = "README.md"
# The digest of the pixels of each image that a final model trained on.
TRAINING_IMAGES = "training_images.npy"
# The config is written last, so it stands for a whole export.
FILES = (ONNX, MODEL, CONFIG)
OPTIONAL_FILES = (PREDICTIONS, TRAINING_IMAGES)
DIGEST = "model_digest"
# A digest of what else an export was made from. It is empty for a plain one of a fold's student.
BASIS = "basis"


def exported(folder: Path) -> tuple[str, str] | None:
    """The digest of the model in a whole export, and the export's basis."""
    if not all((folder / name).is_file() for name in FILES):
        return None
    try:
        about = json.loads((folder / CONFIG).read_bytes())[KEY]
    except ValueError, KeyError:
        return None
    if about.get("int8") and not (folder / PREDICTIONS).is_file():
        return None
    return str(about.get(DIGEST) or file_digest(folder / MODEL)), about.get(BASIS, "")


def exported_about(folder: Path, run: RunRecord) -> dict[str, Any] | None:
    """The description in an export, if it is of this run's model."""
    if (found := exported(folder)) is None or found[0] != run.files[MODEL]:
        return None
    return dict(json.loads((folder / CONFIG).read_bytes())[KEY])


def export_folders(experiment: Path) -> Iterator[Path]:
    return (path.parent for path in experiment.glob(f"export/**/{CONFIG}"))


def model_of(stored: Path) -> str:
    return stored.name.partition("-")[0]


def keep_export(folder: Path) -> None:
    if (found := exported(folder)) and not _home(*found).exists():
        with atomic_folder(_home(*found)) as draft:
            copy_export(folder, draft)


def restore_export(model: str, basis: str, folder: Path) -> bool:
    """Whether the store had such an export."""
    home = _home(model, basis)
    if exported(home) != (model, basis) or file_digest(home / MODEL) != model:
        return False
    copy_export(home, folder)
    return True


def copy_export(source: Path, target: Path) -> None:
    for name in (*OPTIONAL_FILES, *FILES):
        if (source / name).exists():
            place_file(source / name, target / name, link=name != CONFIG)


def _home(model: str, basis: str) -> Path:
    return EXPORTS / (f"{model}-{basis}" if basis else model)

"""Exports in the run store, each under the digest of the model that it was made from."""

import json
from collections.abc import Iterator
from pathlib import Path

from readout_kd.spec.model_files import CONFIG, KEY, ONNX
from readout_kd.spec.paths import RUNS
from readout_kd.spec.records import MODEL
from readout_kd.util.files import atomic_folder, file_digest, place_file

EXPORTS = RUNS / "exports"
CARD = "README.md"
# The config is written last, so it stands for a whole export.
FILES = (ONNX, MODEL, CONFIG)
DIGEST = "model_digest"


def exported_model(folder: Path) -> str | None:
    """The digest of the model in a whole export."""
    if not all((folder / name).is_file() for name in FILES):
        return None
    try:
        recorded = json.loads((folder / CONFIG).read_bytes())[KEY].get(DIGEST)
    except (ValueError, KeyError):
        return None
    return str(recorded or file_digest(folder / MODEL))


def export_folders(experiment: Path) -> Iterator[Path]:
    return (path.parent for path in experiment.glob(f"export/**/{CONFIG}"))


def keep_export(folder: Path) -> None:
    if (model := exported_model(folder)) and not (EXPORTS / model).exists():
        with atomic_folder(EXPORTS / model) as draft:
            for name in FILES:
                place_file(folder / name, draft / name, link=name != CONFIG)


def restore_export(model: str, folder: Path) -> bool:
    """Whether the store had an export of this model."""
    if exported_model(EXPORTS / model) != model or file_digest(EXPORTS / model / MODEL) != model:
        return False
    for name in FILES:
        place_file(EXPORTS / model / name, folder / name, link=name != CONFIG)
    return True

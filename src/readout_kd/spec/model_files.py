"""What a saved model says about itself, and the files of an export."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from readout_kd.errors import UserError
from readout_kd.spec.settings import PRETRAINED, RANDOM
from readout_kd.util.files import NewerFormat

FORMAT = 1

# One key holds it all, because safetensors writes several in no fixed order.
KEY = "readout_kd"
ONNX = "model.onnx"
# timm's own name and layout, with our description under `KEY`.
CONFIG = "config.json"
# The export's folder, within the one that `fit` writes.
FIT_EXPORT = "model"


def read_about(metadata: Mapping[str, str], path: Path) -> dict[str, Any]:
    """The model's name, its class names and its preprocessing."""
    if KEY not in metadata:
        raise UserError(f"{path} wasn't saved by readout-kd, so it names no classes.")
    about: dict[str, Any] = json.loads(metadata[KEY])
    if about["format"] != FORMAT:
        raise NewerFormat(f"{path} has format {about['format']}. Upgrade readout-kd to read it.")
    return about


def saved_about(path: Path) -> dict[str, Any] | None:
    """That of a safetensors file, or None if readout-kd didn't save it."""
    metadata = read_metadata(path)
    return read_about(metadata, path) if KEY in metadata else None


def read_metadata(path: Path) -> dict[str, str]:
    try:
        with safe_open(path, "np") as file:
            return file.metadata() or {}
    except (OSError, SafetensorError) as error:
        raise UserError(f"{path} isn't a readable safetensors file: {error}") from error


def weights_file(weights: str) -> Path | None:
    """The user's own file, if the `weights` setting names one."""
    return None if weights in (PRETRAINED, RANDOM) else Path(weights).expanduser()

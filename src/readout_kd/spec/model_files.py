"""What a saved model says about itself, and the files of an export."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from readout_kd.errors import UserError
from readout_kd.util.files import NewerFormat

FORMAT = 1

# One key holds it all, because safetensors writes several in no fixed order.
KEY = "readout_kd"
ONNX = "model.onnx"
# timm's own name and layout, with our description under `KEY`.
CONFIG = "config.json"


def read_about(metadata: Mapping[str, str], path: Path) -> dict[str, Any]:
    """The model's name, its class names and its preprocessing."""
    if KEY not in metadata:
        raise UserError(f"{path} wasn't saved by readout-kd, so it names no classes.")
    about: dict[str, Any] = json.loads(metadata[KEY])
    if about["format"] != FORMAT:
        raise NewerFormat(f"{path} has format {about['format']}. Upgrade readout-kd to read it.")
    return about

"""The file of a teacher's logits for a stream, which knows what it was computed from."""

from dataclasses import asdict
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.numpy import load_file, save_file

from readout_kd.artifacts import atomic, digest
from readout_kd.errors import UserError
from readout_kd.records import MODEL, RunRecord
from readout_kd.settings import StreamSpec


class TeacherLogits:
    """[positions, images, classes]"""

    def __init__(
        self, path: Path, teacher: RunRecord, stream: StreamSpec, images: str | None
    ) -> None:
        """`images` is the dataset's digest."""
        self.path = path
        self.fingerprint = digest(
            [teacher.files[MODEL], teacher.inputs["code"], asdict(stream), images]
        )

    def is_stored(self) -> bool:
        try:
            with safe_open(self.path, "numpy") as file:
                return bool(file.metadata() == {"fingerprint": self.fingerprint})
        except (OSError, SafetensorError):
            return False

    def write(self, logits: NDArray[np.float32]) -> None:
        with atomic(self.path) as draft:
            save_file({"logits": logits}, draft, {"fingerprint": self.fingerprint})

    def read(self) -> NDArray[np.float32]:
        if not self.is_stored():
            raise UserError(f"{self.path} is of another teacher, dataset or stream. Run again.")
        return load_file(self.path)["logits"]

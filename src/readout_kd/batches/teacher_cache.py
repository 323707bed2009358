"""The file of a teacher's outputs for a stream, which knows what it was computed from."""

from dataclasses import asdict
from pathlib import Path

from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from readout_kd.batches.stream import Arrays
from readout_kd.errors import UserError
from readout_kd.runs.code import TEACHER_OUTPUTS, edits
from readout_kd.spec.records import MODEL, RunRecord
from readout_kd.spec.settings import StreamSpec
from readout_kd.util.files import atomic, digest

# As this process starts, which is when its code was read.
_EDITS = edits(TEACHER_OUTPUTS)


class TeacherCache:
    """`logits`, and `features` if they are wanted, each as [positions, images, width]."""

    def __init__(
        self,
        path: Path,
        teacher: RunRecord,
        stream: StreamSpec,
        images: str | None,
        features: bool = False,
    ) -> None:
        """`images` is the dataset's digest."""
        self.path = path
        self.names = ["logits", "features"] if features else ["logits"]
        self.digest = digest(
            [teacher.files[MODEL], teacher.inputs["code"], _EDITS, asdict(stream), images]
        )

    def is_stored(self) -> bool:
        try:
            with safe_open(self.path, "numpy") as file:
                matches = file.metadata() == {"digest": self.digest}
                return matches and set(self.names) <= set(file.keys())
        except OSError, SafetensorError:
            return False

    def write(self, outputs: Arrays) -> None:
        with atomic(self.path) as draft:
            save_file(outputs, draft, {"digest": self.digest})

    def read(self) -> Arrays:
        if not self.is_stored():
            raise UserError(f"{self.path} is of another teacher, dataset or stream. Run again.")
        with safe_open(self.path, "numpy") as file:
            return {name: file.get_tensor(name) for name in self.names}

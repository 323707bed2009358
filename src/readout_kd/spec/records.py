"""The files in a run's folder, and the choice among runs by source validation."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

from readout_kd.errors import UserError
from readout_kd.spec.settings import RunSpec
from readout_kd.util.files import file_digest, read_versioned, write_json
from readout_kd.util.names import slug

# Earlier formats lack some fields, and some settings, whose defaults are what they ran with.
FORMAT = 3
SELECTION_FORMAT = 1

RECORD = "run.json"
HISTORY = "history.csv"
PREDICTIONS = "predictions.npz"
MODEL = "model.safetensors"


@dataclass(frozen=True)
class RunRecord:
    settings: RunSpec
    # Digests of what it used, as `readout_kd.runs.identity` gives them.
    inputs: dict[str, str]
    # Digests of the other files in the folder.
    files: dict[str, str]
    seconds: float
    environment: dict[str, Any]
    # Why there is no model, if there is none.
    failure: str | None = None
    val_acc: float | None = None
    test_acc: float | None = None
    best_step: int | None = None
    # The algorithm that selection chose, for a run that depends on one.
    selected: str | None = None
    # The steady scores: of the weights averaged over the last half of training.
    steady_val_acc: float | None = None
    steady_test_acc: float | None = None
    # For oracle selection only: the last step's accuracy on the held-out domain's 20% and 80%.
    oracle_val_acc: float | None = None
    oracle_test_acc: float | None = None
    # The name of its folder in the run store, once it is there.
    id: str | None = None

    def damaged_files(self, folder: Path, thorough: bool = True) -> list[str]:
        """The small files that are gone or differ from what was written.

        Unless `thorough`, only those are read that were written after the record.
        """
        written = (folder / RECORD).stat().st_mtime_ns

        def is_sound(path: Path) -> bool:
            if not path.is_file():
                return False
            untouched = not thorough and path.stat().st_mtime_ns <= written
            return untouched or file_digest(path) == self.files[path.name]

        return [name for name in self.files if name != MODEL and not is_sound(folder / name)]

    def damaged_model(self, folder: Path) -> bool:
        return not (folder / MODEL).is_file() or file_digest(folder / MODEL) != self.files.get(
            MODEL
        )

    def is_whole(self, folder: Path) -> bool:
        return not self.damaged_files(folder) and bool(
            self.failure or not self.damaged_model(folder)
        )

    def verified_model(self, folder: Path) -> Path:
        if self.damaged_model(folder):
            raise UserError(
                f"{folder / MODEL} is damaged. Delete it, and the {self.settings.role} will be "
                "trained again."
            )
        return folder / MODEL

    def write(self, path: Path) -> None:
        write_json(path, {"format": FORMAT, **asdict(self)})

    @classmethod
    def read(cls, path: Path) -> Self:
        stored = read_versioned(path, FORMAT)
        del stored["format"]
        try:
            record = cls(RunSpec.from_dict(stored.pop("settings")), **stored)
            tested = [] if record.settings.fold.held_out is None else [record.test_acc]
            scores = [] if record.failure else [record.val_acc, *tested]
            if not all(isinstance(score, int | float) and 0 <= score <= 100 for score in scores):
                raise ValueError("its accuracies are not percentages")
        except (KeyError, TypeError, ValueError) as error:
            raise UserError(f"{path} is damaged: {error!r}") from error
        return record


def best_by_validation(records: Iterable[RunRecord]) -> RunRecord | None:
    """The finished run with the best source-validation accuracy. Ties go by name."""
    finished = [record for record in records if record.failure is None]
    return min(finished, key=lambda run: (-(run.val_acc or 0), run.settings.name), default=None)


def selected_folder(selection: Path) -> Path:
    """That of the run which a `selected.json` names."""
    return selection.parent / slug(read_versioned(selection, SELECTION_FORMAT)["selected"])

"""A run is its settings and its inputs. This is the one place that says whether it is current."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, replace
from functools import cache
from pathlib import Path

from readout_kd.runs.code import method_edits
from readout_kd.runs.format2 import format2_digest
from readout_kd.runs.imports import PACKAGE
from readout_kd.runs.versions import FIRST, numerics_version
from readout_kd.spec.catalog import BEST_DG
from readout_kd.spec.classifiers import timm_config
from readout_kd.spec.clip_models import CLIP_WEIGHTS, clip_folder, clip_settings_files, is_clip
from readout_kd.spec.frozen import AS_IS, FROZEN, LINEAR_PROBE, as_fine_tuned
from readout_kd.spec.model_files import weights_file
from readout_kd.spec.paths import RESOURCES, pretrained_weights
from readout_kd.spec.records import MODEL, RunRecord
from readout_kd.spec.settings import PRETRAINED, RunSpec, Training
from readout_kd.util.files import digest, file_digest, write_text

OTHER_SETTINGS = "left over from other settings"
OTHER_CODE = "made by other code"
# In the order in which they are checked.
_CHANGED = {
    "data": "left over from another version of the dataset",
    "weights": "started from other weights",
    "unlabelled": "left over from other unlabelled images",
    "teacher": "its teacher is missing, or is not the one that these settings select",
    "winner_train": OTHER_SETTINGS,
    "preparation": OTHER_CODE,
    "code": OTHER_CODE,
}

# An input that can't be known here, such as weights that aren't on this machine, is None.
Inputs = Mapping[str, str | None]


def run_inputs(
    spec: RunSpec,
    data: str | None,
    preparation: str,
    teacher: RunRecord | None,
    winner_train: Training | None = None,
) -> dict[str, str | None]:
    """What this run would use now. `data` and `preparation` are digests of its images' origin."""
    version, edited = _code(spec, teacher)
    inputs = {"data": data, "code": f"v{version}+{digest(edited)}" if edited else f"v{version}"}
    if preparation:
        inputs["preparation"] = preparation
    if initial_weights(spec):
        inputs["weights"] = weights_digest(spec)
    if spec.role == "student" and spec.teacher:
        inputs["teacher"] = teacher.files[MODEL] if teacher else ""
    if winner_train and winner_train != spec.train:
        inputs["winner_train"] = digest(asdict(winner_train))
    return inputs


def why_outdated(
    record: RunRecord, spec: RunSpec, inputs: Inputs, teacher: RunRecord | None
) -> str | None:
    """None if `record` is the result that `spec` would give with these inputs."""
    if without_labels(record.settings) != without_labels(spec):
        return OTHER_SETTINGS
    for name, reason in _CHANGED.items():
        wanted, recorded = inputs.get(name, ""), record.inputs.get(name, "")
        # Format 2 has no digest of pretrained weights.
        unknown = wanted is None or (name == "weights" and not recorded)
        same = wanted == recorded or (name == "code" and _is_released_code(recorded, spec, teacher))
        if not unknown and not same:
            return reason
    return None


@cache
def without_labels(spec: RunSpec) -> RunSpec:
    """The names that a config gives a run have no part in its identity."""
    return replace(spec, label="", teacher=None, trial=0)


def known(inputs: Inputs) -> dict[str, str]:
    return {name: value for name, value in inputs.items() if value}


def initial_weights(spec: RunSpec) -> Path | None:
    if is_clip(spec.model):
        return clip_folder(spec.model) / CLIP_WEIGHTS
    if spec.weights == PRETRAINED:
        return pretrained_weights(spec.model)
    return weights_file(spec.weights)


def weights_digest(spec: RunSpec) -> str | None:
    """Of the initial weights, with any files beside them that say how to use them."""
    if (weights := initial_weights(spec)) is None or not weights.exists():
        return None
    own = _large_file_digest(weights)
    if is_clip(spec.model):
        return digest([own, *map(_large_file_digest, clip_settings_files(weights.parent))])
    config = timm_config(weights) if spec.method == AS_IS else None
    return digest([own, config]) if config else own


def _code(spec: RunSpec, teacher: RunRecord | None) -> tuple[int, dict[str, str]]:
    probing = method_edits(LINEAR_PROBE) if spec.train.probe_images else {}
    if spec.method != BEST_DG:
        edited = method_edits(spec.method)
        if teacher and teacher.settings.method in FROZEN:  # Its code computes what is taught.
            edited = edited | method_edits(teacher.settings.method)
        return numerics_version(spec), edited | probing
    winner = teacher.settings if teacher else replace(spec, method="erm")
    method, options = as_fine_tuned(winner.method, winner.options)
    version = numerics_version(replace(spec, method=method, options=options))
    return version, method_edits(method) | probing


def _is_released_code(recorded: str, spec: RunSpec, teacher: RunRecord | None) -> bool:
    version, edited = _code(spec, teacher)
    as_shipped = not any(name.startswith(f"{PACKAGE.name}.") for name in edited)
    return (
        version == FIRST
        and as_shipped
        and recorded == format2_digest(spec.method, spec.stream.part)
    )


def _large_file_digest(path: Path) -> str:
    status = path.stat()
    return _remembered_digest(path.resolve(), status.st_size, status.st_ctime_ns)


@cache
def _remembered_digest(path: Path, size: int, changed: int) -> str:
    """Weights can run to gigabytes, which a dry run shouldn't read each time."""
    note = RESOURCES / "digests" / digest([str(path), size, changed])
    with suppress(FileNotFoundError):
        return note.read_text()
    found = file_digest(path)
    with suppress(OSError):  # Results can be read from a folder that can't be written.
        write_text(note, found)
    return found

"""What the files of a user's trained classifier say about it, and which outputs are which class."""

import json
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from readout_kd.errors import UserError
from readout_kd.spec.model_files import CONFIG, saved_about
from readout_kd.util.names import name_key

SHOWN_NAMES = 10


def timm_config(weights: Path) -> dict[str, Any] | None:
    """The config.json that timm saves beside its weights. Our own files don't need one."""
    if saved_about(weights) or not (path := weights.with_name(CONFIG)).is_file():
        return None
    try:
        config = json.loads(path.read_bytes())
    except ValueError as error:
        raise UserError(f"{path} is damaged: {error}") from error
    return config if isinstance(config, dict) and "architecture" in config else None


def saved_model_name(weights: Path) -> str | None:
    if about := saved_about(weights):
        return str(about["model"])
    return str(config["architecture"]) if (config := timm_config(weights)) else None


def output_names(weights: Path, given: Sequence[str]) -> list[str]:
    """The class of each output: as the config gives them, or else as the files do."""
    about, config = saved_about(weights) or {}, timm_config(weights) or {}
    names = given or about.get("classes") or config.get("label_names")
    names = names or config.get("pretrained_cfg", {}).get("label_names")
    if isinstance(names, dict):  # timm also allows them by index.
        names = [names.get(str(index)) for index in range(len(names))]
    if not names or None in names:
        raise UserError(
            f"{weights} doesn't name all of its classes. List them in the order of its outputs: "
            "`{method: as_is, classes: [cat, dog]}`."
        )
    return [str(name) for name in names]


def matching_outputs(weights: Path, given: Sequence[str], classes: Sequence[str]) -> list[int]:
    """For each of a dataset's classes, the output of the same name."""
    names, alike = output_names(weights, given), defaultdict(list)
    for index, name in enumerate(names):
        alike[name_key(name)].append(index)
    if missing := [name for name in classes if name_key(name) not in alike]:
        spare = [name for name in names if name_key(name) not in set(map(name_key, classes))]
        raise UserError(
            f"{weights} has no output for {_some(missing)}. "
            + (f"It has unmatched ones for {_some(spare)}. " if spare else "")
            + "If only the names differ, list all of its outputs under the dataset's names, with "
            "`classes`. Otherwise use `linear_probe`, which fits a new classifier."
        )
    claimed: dict[int, str] = {}
    for name in classes:
        found = alike[name_key(name)]
        found = [index for index in found if names[index] == name] or found
        if len(found) > 1 or found[0] in claimed:
            raise UserError(
                f"The outputs of {weights} and the classes named like '{name}' don't pair off. "
                "List all of its outputs under the dataset's exact names, with `classes`."
            )
        claimed[found[0]] = name
    return list(claimed)


def _some(names: list[str]) -> str:
    more = f" and {len(names) - SHOWN_NAMES} more" if len(names) > SHOWN_NAMES else ""
    return ", ".join(f"'{name}'" for name in names[:SHOWN_NAMES]) + more

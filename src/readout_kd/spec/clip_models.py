"""The names and files of open_clip's models, and the texts that stand for classes."""

from collections.abc import Sequence
from pathlib import Path

from readout_kd.errors import UserError
from readout_kd.spec.frozen import ZeroShotOptions
from readout_kd.spec.paths import WEIGHTS
from readout_kd.util.names import find_name, slug, suggest

HUB, LOCAL = "hf-hub:", "local-dir:"
CLIP_WEIGHTS = "open_clip_model.safetensors"
CLIP_CONFIG = "open_clip_config.json"
# The config and the tokenizer's files, on which the outputs depend as they do on the weights.
SETTINGS_FILES = ("*.json", "*.model", "*.txt")
NEEDS_EXTRA = "needs open_clip. In readout-kd's folder, run: pip install '.[zero-shot]'"


def is_clip(model: str) -> bool:
    return model.startswith((HUB, LOCAL))


def clip_folder(model: str) -> Path:
    """It holds the weights, the config and the tokenizer, so a job needs no network."""
    if model.startswith(LOCAL):
        return Path(model.removeprefix(LOCAL)).expanduser()
    return WEIGHTS / slug(model.removeprefix(HUB))


def clip_settings_files(folder: Path) -> list[Path]:
    return sorted(file for pattern in SETTINGS_FILES for file in folder.glob(pattern))


def class_texts(options: ZeroShotOptions, classes: Sequence[str]) -> list[list[str]]:
    """For each class, its prompts."""
    words = {name: name.replace("_", " ") for name in classes}
    for typed, phrase in options.names:
        if (name := typed if typed in classes else find_name(typed, classes)) is None:
            raise UserError(f"`names`: there is no class '{typed}'. {suggest(typed, classes)}")
        words[name] = phrase
    return [[prompt.replace("{}", words[name]) for prompt in options.prompts] for name in classes]

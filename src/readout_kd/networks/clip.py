"""open_clip's models: fetching one, its image tower as a backbone, and its embeddings of texts."""

import json
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from readout_kd.errors import UserError
from readout_kd.spec.clip_models import (
    CLIP_CONFIG,
    CLIP_WEIGHTS,
    HUB,
    LOCAL,
    NEEDS_EXTRA,
    SETTINGS_FILES,
    clip_folder,
    clip_settings_files,
)
from readout_kd.util.files import atomic_folder, remove_folder
from readout_kd.util.retries import one_line, with_retries


def fetch_clip(name: str) -> None:
    from huggingface_hub import snapshot_download

    folder, repository, open_clip = clip_folder(name), name.removeprefix(HUB), _open_clip(name)
    if (folder / CLIP_WEIGHTS).exists():
        return  # Another experiment fetched it while this one waited for the lock.
    if folder.exists():
        remove_folder(folder)

    def download(draft: Path) -> None:
        found = Path(snapshot_download(repository, allow_patterns=[*SETTINGS_FILES, CLIP_WEIGHTS]))
        _require_self_contained(found, name)
        for file in [*clip_settings_files(found), found / CLIP_WEIGHTS]:
            shutil.copyfile(file, draft / file.name)
        open_clip.get_tokenizer(f"{LOCAL}{draft}")  # It fails here if the folder isn't enough.

    with atomic_folder(folder) as draft:
        try:
            with_retries(lambda: download(draft))
        except UserError:
            raise
        except Exception as error:  # The Hub's client passes on whatever its HTTP client raises.
            raise UserError(
                f"{name} couldn't be fetched: {one_line(error)}\nIt must be an open_clip model, "
                f"with {CLIP_CONFIG} and {CLIP_WEIGHTS}. You can also download its files into a "
                f"folder, and name that: {{model: '{LOCAL}path/to/folder'}}"
            ) from error


def open_clip_model(name: str) -> Any:
    """From its folder alone."""
    _require_self_contained(folder := clip_folder(name), name)
    return _open_clip(name).create_model(f"{LOCAL}{folder}", require_pretrained=True).eval()


@torch.no_grad()
def class_embeddings(name: str, texts: Sequence[Sequence[str]]) -> Tensor:
    """For each class, the mean direction of its texts, as long as the model's logit scale."""
    model = open_clip_model(name)
    tokenize = _open_clip(name).get_tokenizer(f"{LOCAL}{clip_folder(name)}")
    means = [model.encode_text(tokenize(list(own)), normalize=True).mean(0) for own in texts]
    return F.normalize(torch.stack(means)) * model.logit_scale.exp()


class ImageTower(nn.Module):
    """With the part of timm's interface that `Network` uses. Its outputs are the embedding."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.visual = model.visual
        self.pretrained_cfg = {key: self.visual.preprocess_cfg[key] for key in ("mean", "std")}
        size = self.visual.image_size
        self.image_size: int = size if isinstance(size, int) else size[0]
        with torch.no_grad():
            blank = torch.zeros(1, 3, self.image_size, self.image_size)
            self.head_hidden_size = self.forward(blank).shape[1]

    def forward(self, images: Tensor) -> Any:
        return self.visual(images)

    forward_features = forward

    def forward_intermediates(self, images: Tensor, indices: Any = None) -> tuple[Tensor, Any]:
        found = self.visual.forward_intermediates(images, indices=indices)
        return found["image_features"], found["image_intermediates"]

    def forward_head(self, embedding: Tensor, pre_logits: bool = False) -> Tensor:
        return embedding

    def get_classifier(self) -> nn.Module:
        return nn.Identity()

    def set_grad_checkpointing(self) -> None:
        """It never has a backward pass."""


def _require_self_contained(folder: Path, name: str) -> None:
    text = json.loads((folder / CLIP_CONFIG).read_bytes())["model_cfg"]["text_cfg"]
    if text.get("hf_model_name") or text.get("tokenizer_type") == "tiktoken":
        raise UserError(
            f"{name} isn't supported: its text tower or tokenizer would be downloaded in each job."
        )


def _open_clip(name: str) -> Any:
    try:
        import open_clip
    except ImportError as error:
        raise UserError(f"{name} {NEEDS_EXTRA}") from error
    return open_clip

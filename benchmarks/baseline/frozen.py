"""What `fit` competes with: a logistic regression on frozen DINOv2-S features at 168 px."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import timm
import torch
from PIL import Image
from sklearn.linear_model import LogisticRegression
from torchvision.transforms import v2

from readout_kd.runtime.device import cpu_has_bf16

MODEL, SIZE, BATCH = "vit_small_patch14_dinov2.lvd142m", 168, 16

_features: dict[Path, torch.Tensor] = {}


def frozen_answers(train: Sequence[Path], test: Sequence[Path]) -> list[str]:
    """An image's class is the name of its folder."""
    classifier = LogisticRegression(alpha=1 / 30, class_weight="balanced", max_iter=300)
    classifier.fit(_embedded(train), [path.parent.name for path in train])
    return list(classifier.predict(_embedded(test)))


@cache
def network() -> Any:
    timm.layers.set_fused_attn(False)  # On a CPU, the fused kernel is the slower in bf16.
    return timm.create_model(MODEL, pretrained=True, img_size=SIZE).eval()


@torch.no_grad()
def _embedded(paths: Sequence[Path]) -> Any:
    statistics = (network().pretrained_cfg[name] for name in ("mean", "std"))
    steps = [v2.Resize((SIZE, SIZE)), v2.ToImage(), v2.ToDtype(torch.float32, scale=True)]
    transform = v2.Compose([*steps, v2.Normalize(*statistics)])
    new = [path.resolve() for path in paths if path.resolve() not in _features]
    for start in range(0, len(new), BATCH):
        some = new[start : start + BATCH]
        with torch.autocast("cpu", torch.bfloat16, enabled=cpu_has_bf16()):
            found = network()(torch.stack([transform(Image.open(p).convert("RGB")) for p in some]))
        _features.update(zip(some, torch.nn.functional.normalize(found.float()), strict=True))
    return torch.stack([_features[path.resolve()] for path in paths]).numpy()

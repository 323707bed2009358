"""Any timm classifier, behind the one interface that the methods use."""

from typing import Any, NamedTuple, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from readout_kd.networks.creation import classifier_prefixes
from readout_kd.runtime import autocast

STAGES = 4


class Outputs(NamedTuple):
    logits: Tensor
    features: Tensor
    # Pooled and detached, one for each stage that was tapped.
    stages: list[Tensor]


class Network(nn.Module):
    """Takes images in [0, 1]. The body may run in bf16; the head and all outputs never do."""

    mean: Tensor
    std: Tensor

    def __init__(self, model: Any, image_size: int, freeze_bn: bool, bf16: bool = False) -> None:
        super().__init__()
        self.model = model
        self.image_size = image_size
        self.freeze_bn = freeze_bn
        self.bf16 = bf16
        self.taps: list[int] = []
        for name in ("mean", "std"):
            values = torch.tensor(model.pretrained_cfg[name]).view(1, 3, 1, 1)
            self.register_buffer(name, values, persistent=False)
        self.train()

    @property
    def feature_size(self) -> int:
        return int(self.model.head_hidden_size)

    @property
    def has_live_statistics(self) -> bool:
        """Whether an image's outputs in training depend on the rest of its batch."""
        return not self.freeze_bn and any(isinstance(m, _BatchNorm) for m in self.modules())

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        if self.freeze_bn:
            for module in self.modules():
                if isinstance(module, _BatchNorm):
                    module.eval()
        return self

    def classifier_parameters(self) -> list[nn.Parameter]:
        """Those that no pretrained weights cover."""
        prefixes = classifier_prefixes(self.model)
        return [p for name, p in self.model.named_parameters() if name.startswith(prefixes)]

    def blank_image(self) -> Tensor:
        return self.mean.new_zeros(1, 3, self.image_size, self.image_size)

    def tap_stages(self, stages: tuple[int, ...]) -> list[int]:
        """Report these stages (1 to 4) from now on. Returns their widths."""
        with torch.no_grad():
            maps = self.model.eval().forward_intermediates(self.blank_image())[1]
        self.train(self.training)
        count = len(maps)
        if count <= STAGES + 2:
            # The first outputs are the stem's. With too few stages, the first is read twice.
            ends = [max(0, end) for end in range(count - STAGES, count)]
        else:
            ends = [count * quarter // STAGES - 1 for quarter in range(1, STAGES + 1)]
        self.taps = [ends[stage - 1] for stage in stages]
        return [maps[tap].shape[1] for tap in self.taps]

    def forward(self, images: Tensor) -> Outputs:
        if images.shape[-1] > self.image_size:
            images = F.interpolate(images, self.image_size, mode="bilinear", antialias=True)
        images = (images - self.mean).div_(self.std).contiguous(memory_format=torch.channels_last)
        with autocast(images.device, self.bf16):
            if self.taps:
                indices = sorted(set(self.taps))
                body, found = self.model.forward_intermediates(images, indices=indices)
                maps = [found[indices.index(tap)] for tap in self.taps]
            else:
                body, maps = self.model.forward_features(images), []
        body = body.to(images.dtype)
        return Outputs(
            logits=self.model.forward_head(body),
            features=self.model.forward_head(body, pre_logits=True).flatten(1),
            stages=[stage.detach().mean((2, 3), dtype=images.dtype) for stage in maps],
        )

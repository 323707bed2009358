"""Any timm classifier, behind the one interface that the methods use."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from readout_kd.errors import UserError
from readout_kd.networks.creation import classifier_prefixes
from readout_kd.networks.speed.class_token import class_token_features
from readout_kd.runtime import autocast

STAGES = 4


class Outputs(NamedTuple):
    logits: Tensor
    features: Tensor
    # Pooled and detached, one for each stage that was tapped.
    stages: list[Tensor]
    # [images, channels, height, width] with gradients, one for each map that was tapped.
    maps: Sequence[Tensor] = ()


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
        self.class_token_only = False
        self.stage_taps: list[int] = []
        self.map_taps: list[int] = []
        self.has_dropout = getattr(model, "drop_rate", 0) > 0 or any(
            isinstance(module, nn.Dropout) and module.p > 0 for module in model.modules()
        )
        # Collects the classifier's input, while the head runs.
        self._classified: list[Tensor] | None = None
        if self.has_dropout:
            heads = model.get_classifier()
            head = heads[0] if isinstance(heads, tuple) else heads
            head.register_forward_pre_hook(self._note_features)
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
        """Report these stages (1 to 4) in `stages` from now on. Returns their widths."""
        self.stage_taps, widths = self._find(stages)
        return widths

    def tap_maps(self, stages: tuple[int, ...]) -> list[int]:
        """Report these stages (1 to 4, or 0 for the stem) in `maps`. Returns their widths."""
        self.map_taps, widths = self._find(stages)
        return widths

    def _find(self, stages: tuple[int, ...]) -> tuple[list[int], list[int]]:
        """Where these stages end among timm's intermediate outputs, and their widths."""
        if not set(stages) <= set(range(STAGES + 1)):
            raise UserError(f"Stages are numbered 0 to {STAGES}, so {stages} can't be tapped.")
        with torch.no_grad():
            maps = self.model.eval().forward_intermediates(self.blank_image())[1]
        self.train(self.training)
        count = len(maps)
        if count <= STAGES + 2:
            # The first outputs are the stem's. With too few stages, the first is read again.
            ends = [max(0, end) for end in range(count - STAGES - 1, count)]
        else:
            ends = [max(0, count * quarter // STAGES - 1) for quarter in range(STAGES + 1)]
        taps = [ends[stage] for stage in stages]
        return taps, [maps[tap].shape[1] for tap in taps]

    def forward(self, images: Tensor) -> Outputs:
        if images.shape[-1] > self.image_size:
            images = F.interpolate(images, self.image_size, mode="bilinear", antialias=True)
        images = (images - self.mean).div_(self.std).contiguous(memory_format=torch.channels_last)
        with autocast(images.device, self.bf16):
            if taps := sorted({*self.stage_taps, *self.map_taps}):
                body, found = self.model.forward_intermediates(images, indices=taps)
            elif self.class_token_only:
                body, found = class_token_features(self.model, images), []
            else:
                body, found = self.model.forward_features(images), []
        tapped = dict(zip(taps, found, strict=True))
        return Outputs(
            *self._head(body.to(images.dtype)),
            stages=[tapped[t].detach().mean((2, 3), dtype=images.dtype) for t in self.stage_taps],
            maps=[tapped[tap].to(images.dtype) for tap in self.map_taps],
        )

    def _head(self, body: Tensor) -> tuple[Tensor, Tensor]:
        """The logits, and the very features that they were computed from."""
        if self.has_dropout:
            self._classified = []
            logits, features = self.model.forward_head(body), self._classified[-1]
            self._classified = None
            return logits, features.flatten(1)
        logits = self.model.forward_head(body)
        # Without dropout a second pass gives the same values. Sharing the first would change how
        # gradients round, and so every stored run that uses features.
        return logits, self.model.forward_head(body, pre_logits=True).flatten(1)

    def _note_features(self, classifier: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        if self._classified is not None:
            self._classified.append(inputs[0])

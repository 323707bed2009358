"""Any timm classifier, behind the one interface that the methods use."""

from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, Self

import timm
import torch
import torch.nn.functional as F
from safetensors import SafetensorError, safe_open
from timm.models import ResNet
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from readout_kd.errors import UserError
from readout_kd.networks.folding import fold_batch_norm
from readout_kd.networks.slow_kernels import avoid_slow_kernels
from readout_kd.runtime import Runtime, autocast
from readout_kd.settings import RunSpec

STAGES = 4


class Outputs(NamedTuple):
    logits: Tensor
    features: Tensor
    # Pooled and detached, one for each stage that was tapped.
    stages: list[Tensor]


def size_arguments(name: str, image_size: int) -> dict[str, int]:
    """What `timm.create_model` must be told about the image size."""
    fixed = timm.get_pretrained_cfg(name).fixed_input_size  # type: ignore[union-attr]
    return {"img_size": image_size} if fixed else {}


def create_model(
    name: str, classes: int, image_size: int, weights: Path | None = None, dropout: float = 0
) -> Any:
    """A timm model with a fresh classifier. It never touches the network."""
    arguments: dict[str, Any] = {"num_classes": classes, **size_arguments(name, image_size)}
    if dropout:
        arguments["drop_rate"] = dropout
    if weights is None:
        return timm.create_model(name, **arguments)
    # A class count that can't match makes timm drop the file's classifier, whatever its size.
    source = {"file": str(weights), "custom_load": False, "num_classes": -1}
    try:
        model = timm.create_model(name, pretrained=True, pretrained_cfg_overlay=source, **arguments)
        _require_same_layers(model, weights)
    except (RuntimeError, SafetensorError) as error:
        reason = " ".join(str(error).split())[:300]
        raise UserError(f"{weights} doesn't hold weights for {name}: {reason}") from error
    return model


def _classifier_prefixes(model: Any) -> tuple[str, ...]:
    heads = model.pretrained_cfg["classifier"]
    return tuple(f"{head}." for head in ([heads] if isinstance(heads, str) else heads))


def _require_same_layers(model: Any, weights: Path) -> None:
    """Having dropped the classifier, timm loads whatever fits and leaves the rest random."""
    skipped = _classifier_prefixes(model)
    with safe_open(weights, "pt") as file:
        unmatched = set(file.keys()) ^ set(model.state_dict())
    layers = [k for k in unmatched if not k.startswith(skipped) and "num_batches" not in k]
    if layers:
        raise RuntimeError(f"{len(layers)} tensors are in only one of them, such as {min(layers)}")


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
        prefixes = _classifier_prefixes(self.model)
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


def build_network(spec: RunSpec, model: Any, runtime: Runtime) -> Network:
    """`model` on the device, in the form that runs fastest there."""
    network = Network(model, spec.input_size, spec.train.freeze_bn, runtime.bf16)
    if spec.train.freeze_bn:
        fold_batch_norm(model, network.blank_image())
    _pool_before_relu(model)
    if runtime.bf16 and not runtime.on_gpu:
        avoid_slow_kernels(model, spec.input_size)
    network.to(runtime.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    if runtime.recompute:
        with suppress(AssertionError):  # A few of timm's models have no checkpointing.
            model.set_grad_checkpointing()
    runtime.compile_network(network)
    return network.train()


def _pool_before_relu(model: Any) -> None:
    """In a ResNet's stem the two commute, and the pooled maps are a quarter of the size."""
    resnet = isinstance(model, ResNet)
    if resnet and (type(model.act1), type(model.maxpool)) == (nn.ReLU, nn.MaxPool2d):
        model.act1, model.maxpool = model.maxpool, model.act1

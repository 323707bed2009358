"""A `model.safetensors`, run by torch on the best device."""

from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from readout_kd.batches.augment import plain_views
from readout_kd.networks.backbone import Network
from readout_kd.networks.speed.folding import fold_batch_norm
from readout_kd.networks.weights import open_trained
from readout_kd.runtime import Runtime


class TorchClassifier:
    def __init__(self, path: Path) -> None:
        model, self.about = open_trained(path)
        self.runtime = Runtime.plain()
        self.batch_size = self.runtime.evaluation_batch(self.about["image_size"])
        self.network = Network(model, self.about["image_size"], freeze_bn=True).eval()
        fold_batch_norm(model, self.network.blank_image())
        self.network.to(self.runtime.device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    @torch.no_grad()
    def logits(self, pixels: NDArray[np.uint8]) -> NDArray[np.float32]:
        return self.network(plain_views(self.runtime.upload(pixels))).logits.cpu().numpy()

"""The auxiliary networks of Section 4.1: a linear classifier on each pooled stage."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class Readouts(nn.Module):
    def __init__(self, widths: list[int], classes: int) -> None:
        super().__init__()
        self.heads = nn.ModuleList(nn.Linear(width, classes) for width in widths)

    def forward(self, stages: list[Tensor]) -> Tensor:
        """Logits, as [images, heads, classes]."""
        return torch.stack([head(x) for head, x in zip(self.heads, stages, strict=True)], dim=1)


def readout_loss(logits: Tensor, targets: Tensor) -> Tensor:
    """Eq. 4, averaged over the batch and summed over heads, which share no parameters."""
    heads = logits.shape[1]
    repeated = torch.stack([targets] * heads, dim=1)
    return heads * F.cross_entropy(logits.flatten(0, 1), repeated.flatten(0, 1))

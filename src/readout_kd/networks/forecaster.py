"""The forecaster of Section 4.2. Readout logits are [images, heads, classes] throughout."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

# Only a batch whose forecasts are all equal reaches this.
MIN_DEVIATION = 1e-6


def entropy(logits: Tensor) -> Tensor:
    """H(p) of each head."""
    log_p = logits.log_softmax(-1)
    return -(log_p.exp() * log_p).sum(-1)


def margin(logits: Tensor) -> Tensor:
    """Eq. 5: each head's largest probability less its second largest."""
    first, second = logits.softmax(-1).topk(2).values.unbind(-1)
    return first - second


class Forecaster(nn.Module):
    """Gives z, the logit of "the student is right about this image"."""

    def __init__(self, heads: int, classes: int, uncertainty: bool) -> None:
        super().__init__()
        self.uncertainty = uncertainty
        # Heads are the channels and the kernel is 1 wide: across layers, one class at a time.
        self.across_layers = nn.Conv1d(heads, 1, kernel_size=1)
        self.projection = nn.Linear(classes + (2 * heads if uncertainty else 0), 1)

    def forward(self, logits: Tensor) -> Tensor:
        features = self.across_layers(logits).squeeze(1)
        if self.uncertainty:
            features = torch.cat([features, entropy(logits), margin(logits)], dim=1)
        return self.projection(features).squeeze(1)


def forecaster_loss(z: Tensor, student_logits: Tensor, labels: Tensor) -> Tensor:
    """Eq. 6, averaged over the batch."""
    correct = student_logits.argmax(-1) == labels
    return F.binary_cross_entropy_with_logits(z, correct.to(z.dtype))


def adjusted_weights(z: Tensor, mu: float, sigma: float) -> Tensor:
    """w_adj = σ(ς* (z − μ_B) / ς_B + μ*)."""
    return torch.sigmoid(sigma * (z - z.mean()) / z.std().clamp_min(MIN_DEVIATION) + mu)

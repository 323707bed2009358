"""Conditional DANN (Li et al., 2018): the discriminator knows the class; classes weigh alike."""

import torch.nn.functional as F
from torch import Tensor, nn

from readout_kd.methods.dann import DANN


class CDANN(DANN):
    title = "CDANN"
    replayable = True

    class Search(DANN.Search):
        pass

    def build_adversary(self) -> nn.ModuleDict:
        adversary = super().build_adversary()
        adversary["classes"] = nn.Embedding(self.task.classes, self.network.feature_size)
        return adversary

    def domain_loss(self, features: Tensor, labels: Tensor) -> Tensor:
        # A product, not a look-up, whose backward pass would add in no fixed order on a GPU.
        one_hot = F.one_hot(labels, self.task.classes).to(features.dtype)
        embedded = one_hot @ self.adversary.get_parameter("classes.weight")
        class_counts = one_hot @ one_hot.sum(0)
        return (self.domain_losses(features + embedded) / (class_counts * self.task.classes)).sum()

"""Checks that stop a method which would finish with a score, although part of it never trained."""

from collections.abc import Iterator

import torch
from torch import Tensor, nn

from readout_kd.errors import UserError
from readout_kd.methods.base import Method
from readout_kd.util.progress import log

NO_GRADIENT = (
    "The method's loss has given the network no gradient. Compute it from the `logits`, "
    "`features` or `maps` that `self.network` returns: `stages` are detached."
)


def require_optimizers(method: Method) -> None:
    if missed := list(method.unoptimized(_parameters(method))):
        raise UserError(
            f"No optimizer has {_listed(missed)}, so training would never change that. Add it to "
            "one with `add_param_group`, or freeze it with `requires_grad_(False)`."
        )


def weight_norms(method: Method) -> list[float]:
    """Enough to tell later whether the network has changed."""
    norms = [p.detach().norm() for p in method.network.parameters()]
    return list(torch.stack(norms).tolist())


def network_has_learned(method: Method, first_norms: list[float]) -> bool:
    gradients = [p.grad for p in method.network.parameters() if p.grad is not None]
    # Weight decay moves weights whose gradients are all zero.
    only_decays = (
        method.task.train.weight_decay and gradients and not any(map(torch.any, gradients))
    )
    return not only_decays and weight_norms(method) != first_norms


def warn_of_idle_parameters(method: Method) -> None:
    """The network's own are left out, since some of timm's models have unused ones."""
    stepped = {id(p) for optimizer in method.optimizers for p in optimizer.state}
    stepped |= {id(p) for p in method.network.parameters()}
    if idle := [
        name for name, p in _parameters(method) if p.requires_grad and id(p) not in stepped
    ]:
        log.warning(
            "No gradient ever reached %s. `Frozen` is for what shouldn't train.", _listed(idle)
        )


def _parameters(method: Method) -> Iterator[tuple[str, Tensor]]:
    """Those in plain attributes and lists too, which torch doesn't know of."""
    yield from method.named_parameters()
    for name, value in method.held_values():
        if isinstance(value, nn.Module):
            yield from value.named_parameters(name)
        elif isinstance(value, Tensor) and value.is_leaf:
            yield name, value


def _listed(names: list[str]) -> str:
    return f"`{names[0]}`" + (f" and {len(names) - 1} more" if names[1:] else "")

"""Creating a timm model, and loading its initial weights from a file."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import timm
from safetensors import SafetensorError
from torch import nn
from torch.nn.modules.module import register_module_module_registration_hook

from readout_kd.errors import UserError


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
        with _load_results() as results:
            model = timm.create_model(
                name, pretrained=True, pretrained_cfg_overlay=source, **arguments
            )
        _require_same_layers(model, results[model])
    # timm's converters of other projects' files fail in their own ways on a file that isn't one.
    except (RuntimeError, SafetensorError, AssertionError, LookupError, ValueError) as error:
        reason = " ".join(str(error).split())[:300]
        raise UserError(f"{weights} doesn't hold weights for {name}: {reason}") from error
    return model


def classifier_prefixes(model: Any) -> tuple[str, ...]:
    heads = model.pretrained_cfg["classifier"]
    return tuple(f"{head}." for head in ([heads] if isinstance(heads, str) else heads))


@contextmanager
def _load_results() -> Iterator[dict[nn.Module, Any]]:
    """What `load_state_dict` returns for each module that is built in the block.

    timm renames the tensors of other projects' files as it loads them, and keeps the result of the
    load to itself. So neither the file's names nor timm can tell what was left unmatched.
    """
    results: dict[nn.Module, Any] = {}
    with ExitStack() as hooks:

        def watch(parent: nn.Module, *_: Any) -> None:
            hook = parent.register_load_state_dict_post_hook(
                lambda module, result: results.update({module: result})
            )
            hooks.callback(hook.remove)

        hooks.callback(register_module_module_registration_hook(watch).remove)
        yield results


def _require_same_layers(model: Any, loaded: Any) -> None:
    """Having dropped the classifier, timm loads whatever fits and leaves the rest random."""
    skipped, unmatched = classifier_prefixes(model), loaded.missing_keys + loaded.unexpected_keys
    layers = [k for k in unmatched if not k.startswith(skipped) and "num_batches" not in k]
    if layers:
        raise RuntimeError(f"{len(layers)} tensors are in only one of them, such as {min(layers)}")

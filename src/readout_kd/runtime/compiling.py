"""Compiling a network: whole if it is small, and block by block if not."""

from collections.abc import Callable
from importlib import import_module
from typing import Any, cast

import torch
from torch import nn

# A larger network compiles block by block, since its blocks repeat.
MAX_PARAMETERS_TO_COMPILE_WHOLE = 15_000_000
# Timing-based choices among reduction kernels would change the rounding from run to run.
SETTINGS: dict[str, Any] = {"dynamic": False, "options": {"deterministic": True}}


def compile_function[Function: Callable[..., Any]](function: Function) -> Function:
    _configure()
    return cast(Function, torch.compile(function, **SETTINGS))


def compile_network(network: nn.Module) -> None:
    _configure()
    small = _parameter_count(network) <= MAX_PARAMETERS_TO_COMPILE_WHOLE
    blocks = [] if small else _blocks(network)
    for module in blocks or [network]:
        module.compile(**SETTINGS)


def _configure() -> None:
    """These names are private to torch. If a release drops one, jobs go on without compiling."""
    # Blocks share one `forward`, which is compiled anew for each shape and mode.
    torch._dynamo.config.recompile_limit = 128
    # The default is a process for each of the machine's cores, whatever the job was given.
    inductor: Any = import_module("torch._inductor.config")
    inductor.compile_threads = torch.get_num_threads()
    _keep_max_pool_gradient_whole()


def _keep_max_pool_gradient_whole() -> None:
    """torch 2.14 rewrites it as atomic additions, whose order changes from run to run."""
    rewrites: Any = import_module("torch._inductor.decomposition")
    rewrites.decompositions.pop(torch.ops.aten.max_pool2d_with_indices_backward.default, None)
    rewrites.fast_random_decomps.cache_clear()
    # The compiler's cache on disk doesn't notice that change by itself.
    caching: Any = import_module("torch.compiler.config")
    caching.cache_key_tag = "max-pool gradient without atomics"


def _parameter_count(module: nn.Module) -> int:
    return sum(parameter.numel() for parameter in module.parameters())


def _blocks(module: nn.Module) -> list[nn.Module]:
    """The innermost sequences of like modules: residual blocks, transformer layers."""
    children = list(module.children())
    inner = [block for child in children for block in _blocks(child)]
    repeats = isinstance(module, nn.Sequential | nn.ModuleList) and len(children) > 1
    return inner or (children if repeats and len({type(c) for c in children}) == 1 else [])

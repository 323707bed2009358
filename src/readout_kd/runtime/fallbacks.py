"""Going on more slowly when the fast path fails."""

import gc
from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

import torch

from readout_kd.errors import UserError
from readout_kd.runtime.capture import CaptureFailed
from readout_kd.runtime.device import Runtime
from readout_kd.util.progress import log

Result = TypeVar("Result")


def with_fallbacks(job: Callable[[Runtime], Result], runtime: Runtime) -> Result:
    """Run `job`, starting it again on a plainer path each time that the path is what failed."""
    log.info("Running on %(hardware)s, in %(precision)s.", runtime.describe())
    while True:
        try:
            return job(runtime)
        except Exception as error:
            runtime = _plainer(runtime, error)
        # Out here the traceback is gone, and with it the failed attempt's tensors.
        torch._dynamo.reset()
        gc.collect()
        torch.cuda.empty_cache()


def _plainer(runtime: Runtime, error: Exception) -> Runtime:
    reason = str(error).strip().partition("\n")[0][:200]
    if any(isinstance(cause, torch.OutOfMemoryError) for cause in (error, error.__cause__)):
        if runtime.recompute:
            raise UserError(
                "The GPU ran out of memory, even with activation checkpointing. Lower "
                f"`train.batch_per_domain` or `image_size`, or use a smaller model. {reason}"
            ) from error
        log.warning("The GPU ran out of memory. Going on with activation checkpointing.")
        return replace(runtime, recompute=True, captured=False)
    if isinstance(error, CaptureFailed):
        log.warning("Graph capture failed. Going on without it: %s", reason)
        return replace(runtime, captured=False)
    if runtime.compiled and isinstance(error, torch._dynamo.exc.TorchDynamoException):
        log.warning("Compiling failed. Going on without it: %s", reason)
        return replace(runtime, compiled=False)
    raise error

"""Going on more slowly when the fast path fails."""

import gc
import re
from collections.abc import Callable
from dataclasses import replace

import torch

from readout_kd.errors import UserError
from readout_kd.runtime.capture import CaptureFailed
from readout_kd.runtime.device import Runtime
from readout_kd.util.progress import log

# CUDA, cuBLAS and cuDNN allocate outside torch's allocator, and each has its own words for failing.
OUT_OF_MEMORY = re.compile(
    "out of memory|ALLOC(ATION)?_FAILED|unable to find (an engine|a valid cuDNN algorithm)",
    re.IGNORECASE,
)


def with_fallbacks[Result](job: Callable[[Runtime], Result], runtime: Runtime) -> Result:
    """Run `job`, calling it again on a plainer path each time that the path may be what failed."""
    log.info("Running on %(hardware)s, in %(precision)s.", runtime.describe())
    runtime.uploaded_stores.clear()
    while True:
        try:
            return job(runtime)
        except UserError:
            raise
        except Exception as error:
            runtime = _plainer(runtime, error)
        # Out here the traceback is gone, and with it the failed attempt's tensors.
        torch.compiler.reset()
        gc.collect()
        torch.cuda.empty_cache()


def with_smaller_batches[Result](job: Callable[[int], Result], batch_size: int) -> Result:
    """Halve the batch until `job` fits, for work such as validation that can be cut up at will."""
    while True:
        try:
            return job(batch_size)
        except RuntimeError as error:
            if batch_size == 1 or not _is_out_of_memory(error):
                raise
        batch_size //= 2
        log.debug("The GPU ran out of memory. Predicting %d images at a time.", batch_size)
        torch.cuda.empty_cache()


def _plainer(runtime: Runtime, error: Exception) -> Runtime:
    reason = str(error).strip().partition("\n")[0][:200]
    if _is_out_of_memory(error):
        return _leaner(runtime, reason)
    if runtime.captured and isinstance(error, CaptureFailed):
        log.warning("Graph capture failed. Going on without it: %s", reason)
        return replace(runtime, captured=False)
    # The compiler fails in many ways. An error that isn't its fault will come again without it.
    if runtime.compiled:
        log.warning("The compiled step failed. Going on without compiling: %s", reason)
        return replace(runtime, compiled=False)
    raise error


def _leaner(runtime: Runtime, reason: str) -> Runtime:
    """Give up one thing at a time, starting with what costs the least speed."""
    if runtime.uploaded_stores:
        log.warning("The GPU ran out of memory. Going on with the images in main memory.")
        return replace(runtime, may_hold_images=False)
    # A graph's memory is its own, so validation can't reuse it. Large models gain little from one.
    if runtime.captured:
        log.warning("The GPU ran out of memory. Going on without graph capture.")
        return replace(runtime, captured=False, may_hold_images=False)
    if not runtime.recompute:
        log.warning("The GPU ran out of memory. Going on with activation checkpointing.")
        return replace(runtime, recompute=True, may_hold_images=False)
    raise UserError(
        "The GPU ran out of memory, even with every saving that we have. If nothing else is using "
        f"it, lower `train.batch_per_domain` or `image_size`, or use a smaller model. {reason}"
    )


def _is_out_of_memory(error: BaseException | None) -> bool:
    """Capture and the compiler wrap the first error in their own."""
    if error is None:
        return False
    return (
        isinstance(error, torch.OutOfMemoryError)
        or (isinstance(error, RuntimeError) and bool(OUT_OF_MEMORY.search(str(error))))
        or _is_out_of_memory(error.__context__)
    )

"""Which device and precision a job gets, and whether it compiles and captures its steps."""

import ctypes
import os
import platform
import resource
import shutil
import sys
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any, Self

import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from readout_kd.errors import UserError
from readout_kd.runtime.capture import CapturedStep, Step, Tensors
from readout_kd.runtime.compiling import compile_function, compile_network
from readout_kd.spec.settings import RunSpec
from readout_kd.util.gpu_problems import TorchReport, find_problem
from readout_kd.util.gpus import gpu_problem
from readout_kd.util.progress import log
from readout_kd.util.provenance import processor
from readout_kd.util.torch_probe import probe

# A shorter job would spend more time compiling than it saves.
MIN_STEPS_TO_COMPILE = 1000
# Smaller images shrink to one pixel inside a network, and oneDNN's bf16 weight gradient for a
# strided convolution of one pixel is uninitialised memory.
MIN_SIZE_FOR_CPU_BF16 = 64


@dataclass(frozen=True)
class Runtime:
    device: torch.device
    bf16: bool = False
    compiled: bool = False
    captured: bool = False
    # Activation checkpointing: the same maths in less memory.
    recompute: bool = False
    may_hold_images: bool = True
    # The size of each image store that was put on the device. `replace` starts a new list.
    uploaded_stores: list[int] = field(default_factory=list, init=False, compare=False)

    @classmethod
    def plain(cls) -> Self:
        """The best device that works, in true fp32 and eagerly."""
        if not torch.cuda.is_available() or find_problem(TorchReport(**probe()), 1):
            _keep_freed_memory()
            return cls(torch.device("cpu"))
        # Benchmarking picks kernels by timing, so the same seed would give other results.
        torch.backends.cudnn.benchmark = False
        torch.backends.cudnn.deterministic = True
        torch.backends.cudnn.allow_tf32 = False
        return cls(torch.device("cuda"))

    @classmethod
    def detect(cls, spec: RunSpec, steps: int | None = None) -> Self:
        """The fastest path that this machine supports, for this model over `steps` steps.

        Raises UserError if there is a GPU that can't be used: a CPU might take weeks instead.
        """
        if problem := gpu_problem(TorchReport(**probe())):
            raise UserError(str(problem))
        steps, mixed = steps or spec.train.steps, spec.train.precision == "auto"
        if not cls.plain().on_gpu:
            safe = spec.input_size >= MIN_SIZE_FOR_CPU_BF16
            return cls(torch.device("cpu"), bf16=mixed and safe and cpu_has_bf16())
        generation = torch.cuda.get_device_capability()[0]
        has_compiler = any(shutil.which(name) for name in (os.getenv("CC", "gcc"), "clang"))
        if mixed and generation < 8:
            log.info("This GPU has no bf16, so training runs in fp32.")
        can_compile = generation >= 7 and has_compiler
        if steps >= MIN_STEPS_TO_COMPILE and not can_compile:
            log.info("Not compiling, which needs a C compiler and a GPU from Volta on.")
        return cls(
            torch.device("cuda"),
            bf16=mixed and generation >= 8,
            compiled=steps >= MIN_STEPS_TO_COMPILE and can_compile,
            captured=True,
        )

    @property
    def on_gpu(self) -> bool:
        return self.device.type == "cuda"

    def describe(self) -> dict[str, Any]:
        return {
            "hardware": torch.cuda.get_device_name() if self.on_gpu else processor(),
            "threads": torch.get_num_threads(),
            "precision": "bf16" if self.bf16 else "fp32",
            "compiled": self.compiled,
            "captured": self.captured,
            "activation_checkpointing": self.recompute,
        }

    def synchronize(self) -> None:
        """Wait until the device has done all that it was given, as a timer must."""
        if self.on_gpu:
            torch.cuda.synchronize()

    def peak_memory(self) -> int:
        """Bytes: on a GPU since `reset_peak_memory`, and on a CPU since the process began."""
        if self.on_gpu:
            return torch.cuda.max_memory_reserved()
        unit = 1 if sys.platform == "darwin" else 1024
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit

    def reset_peak_memory(self) -> None:
        if self.on_gpu:
            torch.cuda.empty_cache()
            torch.cuda.reset_peak_memory_stats()

    def has_room_for(self, size: int) -> bool:
        """Whether images of this many bytes may stay on a GPU, leaving most of it to training."""
        return self.on_gpu and self.may_hold_images and size < torch.cuda.mem_get_info()[0] // 4

    def evaluation_batch(self, image_size: int) -> int:
        """Enough to fill a GPU, or few enough to stay in a CPU's cache."""
        return max(1, (128 if self.on_gpu else 8) * 224**2 // image_size**2)

    def upload(self, array: NDArray[Any]) -> Tensor:
        """Without waiting for the device."""
        tensor = torch.from_numpy(array)
        return (tensor.pin_memory() if self.on_gpu else tensor).to(self.device, non_blocking=True)

    def random_state(self) -> Tensors:
        on_gpu = {"gpu": torch.cuda.get_rng_state()} if self.on_gpu else {}
        return {"cpu": torch.get_rng_state(), **on_gpu}

    def set_random_state(self, state: Tensors) -> None:
        torch.set_rng_state(state["cpu"])
        if self.on_gpu and "gpu" in state:
            torch.cuda.set_rng_state(state["gpu"])

    def adam(self, parameters: Iterable[Any], **settings: Any) -> torch.optim.Adam:
        fused = self.device.type != "meta"
        return torch.optim.Adam(parameters, fused=fused, capturable=self.on_gpu, **settings)

    def compile[Function: Callable[..., Any]](self, function: Function) -> Function:
        return compile_function(function) if self.compiled else function

    def compile_network(self, network: nn.Module) -> None:
        if self.compiled:
            compile_network(network)

    def eager(self) -> AbstractContextManager[Any]:
        """For validation, which is too short to be worth compiling."""
        return torch.compiler.set_stance("force_eager") if self.compiled else nullcontext()

    def capture(self, step: Step) -> Step:
        return CapturedStep(step) if self.captured else step


def cpu_has_bf16() -> bool:
    """On any other, torch emulates it, which is many times slower than fp32."""
    return any(map(torch.cpu.get_capabilities().get, ("avx512_bf16", "amx_tile")))


def autocast(device: torch.device, enabled: bool) -> AbstractContextManager[Any]:
    # The cache would keep weights from before an in-place change, such as MLDG's look-ahead.
    kind = "cuda" if device.type == "cuda" else "cpu"
    return torch.autocast(kind, torch.bfloat16, enabled=enabled, cache_enabled=False)


def _keep_freed_memory() -> None:
    """By default glibc returns large blocks to the kernel, so each step faults them in again."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max = -1, -4
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(trim_threshold, -1)
        mallopt(mmap_max, 0)

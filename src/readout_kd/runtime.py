"""Device, precision, compilation and graph capture. No other module names CUDA."""

import ctypes
import gc
import os
import platform
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from importlib import import_module
from typing import Any, Self, TypeVar

import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from readout_kd.errors import UserError
from readout_kd.progress import log
from readout_kd.provenance import processor
from readout_kd.settings import RunSpec

Tensors = dict[str, Tensor]
Step = Callable[[Tensors], Tensors]
Result = TypeVar("Result")
Function = TypeVar("Function", bound=Callable[..., Any])

# A shorter job would spend more time compiling than it saves.
MIN_STEPS_TO_COMPILE = 1000
# A larger network compiles block by block, since its blocks repeat.
MAX_PARAMETERS_TO_COMPILE_WHOLE = 15_000_000
WARM_UP_STEPS = 3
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

    @classmethod
    def plain(cls) -> Self:
        """The best device, in true fp32 and eagerly."""
        if not torch.cuda.is_available():
            _keep_freed_memory()
            return cls(torch.device("cpu"))
        # Benchmarking picks kernels by timing, so the same seed would give other results.
        torch.backends.cudnn.benchmark = False
        torch.backends.cudnn.deterministic = True
        torch.backends.cudnn.allow_tf32 = False
        return cls(torch.device("cuda"))

    @classmethod
    def detect(cls, spec: RunSpec, steps: int | None = None) -> Self:
        """The fastest path that this machine supports, for this model over `steps` steps."""
        steps, mixed = steps or spec.train.steps, spec.train.precision == "auto"
        if not cls.plain().on_gpu:
            native = torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()
            safe = spec.image_size >= MIN_SIZE_FOR_CPU_BF16
            return cls(torch.device("cpu"), bf16=mixed and native and safe)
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

    def has_room_for(self, size: int) -> bool:
        """Whether images of this many bytes may stay on a GPU, leaving most of it to training."""
        return self.on_gpu and not self.recompute and size < torch.cuda.mem_get_info()[0] // 4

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

    def compile(self, function: Function) -> Function:
        return torch.compile(function, **_COMPILE) if self.compiled else function  # type: ignore[return-value]

    def compile_network(self, network: nn.Module, also: list[nn.Module]) -> None:
        """`also` lists parts that are outside any block and worth compiling."""
        if not self.compiled:
            return
        # Blocks share one `forward`, which is compiled anew for each shape and mode.
        torch._dynamo.config.recompile_limit = 128
        # The default is a process for each of the machine's cores, whatever the job was given.
        import_module("torch._inductor.config").compile_threads = torch.get_num_threads()  # type: ignore[attr-defined]
        small = _parameter_count(network) <= MAX_PARAMETERS_TO_COMPILE_WHOLE
        for module in [network] if small else [*also, *_blocks(network)]:
            module.compile(**_COMPILE)

    @contextmanager
    def eager(self) -> Iterator[None]:
        """For validation, which is too short to be worth compiling."""
        with torch.compiler.set_stance("force_eager" if self.compiled else "default"):
            yield

    def capture(self, step: Step) -> Step:
        return _CapturedStep(step) if self.captured else step


# Timing-based choices among reduction kernels would change the rounding from run to run.
_COMPILE: dict[str, Any] = {"dynamic": False, "options": {"deterministic": True}}


def with_fallbacks(job: Callable[[Runtime], Result], runtime: Runtime) -> Result:
    """Run `job`, starting it again on a plainer path each time that the path is what failed."""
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


class CaptureFailed(RuntimeError):
    pass


def autocast(device: torch.device, enabled: bool) -> AbstractContextManager[Any]:
    # The cache would keep weights from before an in-place change, such as MLDG's look-ahead.
    kind = "cuda" if device.type == "cuda" else "cpu"
    return torch.autocast(kind, torch.bfloat16, enabled=enabled, cache_enabled=False)


class _CapturedStep:
    """Runs a step eagerly a few times, as real updates, and from then on as one CUDA graph."""

    def __init__(self, step: Step) -> None:
        self.step = step
        self.calls = 0
        self.stream = torch.cuda.Stream()
        self.graph = torch.cuda.CUDAGraph()
        self.inputs: Tensors = {}
        self.outputs: Tensors = {}

    def __call__(self, inputs: Tensors) -> Tensors:
        self.calls += 1
        if self.calls <= WARM_UP_STEPS:
            torch.cuda.synchronize()
            with torch.cuda.stream(self.stream):
                outputs = self.step(inputs)
            torch.cuda.synchronize()
            return outputs
        if self.calls == WARM_UP_STEPS + 1:
            self.inputs = {name: tensor.clone() for name, tensor in inputs.items()}
            try:
                # The outer block restores the stream, which a failed capture wouldn't.
                with (
                    torch.cuda.stream(self.stream),
                    torch.cuda.graph(self.graph, stream=self.stream),
                ):
                    self.outputs = self.step(self.inputs)
            except RuntimeError as error:
                raise CaptureFailed(str(error)) from error
        for name, tensor in inputs.items():
            self.inputs[name].copy_(tensor)
        self.graph.replay()
        return {name: tensor.clone() for name, tensor in self.outputs.items()}


def _keep_freed_memory() -> None:
    """By default glibc returns large blocks to the kernel, so each step faults them in again."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max = -1, -4
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(trim_threshold, -1)
        mallopt(mmap_max, 0)


def _parameter_count(module: nn.Module) -> int:
    return sum(parameter.numel() for parameter in module.parameters())


def _blocks(module: nn.Module) -> list[nn.Module]:
    """The innermost sequences of like modules: residual blocks, transformer layers."""
    children = list(module.children())
    inner = [block for child in children for block in _blocks(child)]
    repeats = isinstance(module, nn.Sequential | nn.ModuleList) and len(children) > 1
    return inner or (children if repeats and len({type(c) for c in children}) == 1 else [])

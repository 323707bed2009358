"""A GPU for machines that have none: tensors compute on the CPU, and tell Python they are on CUDA.

They take the CUDA branches of our code and of Adam, draw from a generator of their own, and refuse
what CUDA refuses: mixing devices, `.numpy()`, and talking to the host while a graph is recorded.
A replay repeats the recorded kernels on the same memory, without the Python. The kernels and
autocast's rules are the CPU's, so nothing here says how fast or how exact a real GPU is.
"""

from contextlib import contextmanager, nullcontext
from types import SimpleNamespace
from unittest.mock import patch

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

aten = torch.ops.aten
CPU, CUDA = torch.device("cpu"), torch.device("cuda", 0)
H100 = SimpleNamespace(name="Pretend H100", uuid="0", major=9, minor=0, total_memory=80 << 30)
# What a tensor on the GPU answers.
PROPERTIES = {Tensor.device: CUDA, Tensor.is_cuda: True, Tensor.is_cpu: False}
MAY_MIX_DEVICES = {aten.copy_, aten.index, aten.index_put, aten.index_put_, aten.set_}
WAITS_FOR_VALUES = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


def on_gpu(tensor):
    return getattr(tensor.untyped_storage(), "on_gpu", False)


def tensors_in(value):
    if isinstance(value, list | tuple):
        return [tensor for item in value for tensor in tensors_in(item)]
    return [value] if isinstance(value, Tensor) else []


def detached(value):
    if isinstance(value, list | tuple):
        return [detached(item) for item in value]
    return value.detach() if isinstance(value, Tensor) else value


class Generator:
    """Like torch 2.11's, it stays in capture mode after a capture that failed."""

    def __init__(self):
        self.capturing = False
        self.manual_seed(0)

    def manual_seed(self, seed):
        self.state = torch.Generator().manual_seed(seed + 1).get_state()

    def clone_state(self):
        return self.state.clone()

    def set_state(self, state):
        self.state = state

    def graphsafe_set_state(self, state):
        self.state, self.capturing = state, False

    @contextmanager
    def in_use(self):
        with torch.random.fork_rng(devices=[], device_type="cpu"):
            torch.set_rng_state(self.state)
            yield
            self.state = torch.get_rng_state()


class Graph:
    def __init__(self, gpu):
        self.gpu, self.kernels, self.replays = gpu, [], 0
        gpu.graphs.append(self)

    def __enter__(self):
        self.gpu.recording, self.gpu.generator.capturing = self, True

    def __exit__(self, failure, *_):
        self.gpu.recording, self.gpu.generator.capturing = None, failure is not None

    def replay(self):
        self.replays += 1
        # CUDA records without running. Here the recording was the first run.
        if self.replays == 1:
            return
        with torch.no_grad(), torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
            for op, args, kwargs, outputs in self.kernels:
                fresh = tensors_in(self.gpu.launch(op, args, kwargs))
                for old, new in zip(outputs, fresh, strict=True):
                    if old.data_ptr() != new.data_ptr():
                        old.copy_(new)


class Gpu(TorchDispatchMode):
    """Sees each kernel, those of backward passes too, and keeps track of where its results are."""

    def __init__(self):
        super().__init__()
        self.generator, self.graphs, self.recording = Generator(), [], None
        # Whether the call in progress makes its new tensors on the GPU.
        self.is_target = False

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        inputs = tensors_in([args, *kwargs.values()])
        if op is aten.lift_fresh.default and self.is_target:
            if args[0].ndim:
                self.talk_to_host(op)
            args[0].untyped_storage().on_gpu = True
        on_host = [tensor for tensor in inputs if not on_gpu(tensor)]
        from_gpu = len(on_host) < len(inputs)
        to_gpu = self.is_target if "device" in kwargs else from_gpu
        if not (from_gpu or to_gpu):
            return op(*args, **kwargs)
        self.check(op, args, on_host, from_gpu, to_gpu)
        result = self.launch(op, args, kwargs)
        outputs = tensors_in(result)
        for storage in map(Tensor.untyped_storage, outputs):
            if all(storage is not tensor.untyped_storage() for tensor in on_host):
                storage.on_gpu = to_gpu
        is_view = op.is_view or torch.Tag.inplace_view in op.tags
        if self.recording and op.namespace == "aten" and not is_view:
            self.recording.kernels.append((op, detached(args), kwargs, detached(outputs)))
        return result

    def check(self, op, args, on_host, from_gpu, to_gpu):
        copies = op.overloadpacket in MAY_MIX_DEVICES or op is aten._to_copy.default
        # A tensor with no dimensions counts as a number.
        if from_gpu and not copies and any(tensor.ndim for tensor in on_host):
            raise RuntimeError(f"Expected all tensors to be on the same device in {op}")
        waits = WAITS_FOR_VALUES.intersection(op.tags)
        if op is aten.index.Tensor:  # Its shape is fixed unless it is by a mask.
            waits = any(index.dtype == torch.bool for index in tensors_in(args[1]))
        if waits or (copies and (on_host or not to_gpu)):
            self.talk_to_host(op)
        if op.overloadpacket is aten._fused_adam_:
            for tensors in zip(*args[:4], strict=True):
                if len({tensor.squeeze().stride() for tensor in tensors}) > 1:
                    raise RuntimeError("Fused Adam needs one layout for a weight and its state")

    def talk_to_host(self, call):
        if self.recording:
            raise RuntimeError(f"Operation not permitted when stream is capturing: {call}")

    def launch(self, op, args, kwargs):
        if torch.Tag.nondeterministic_seeded not in op.tags:
            return op(*args, **kwargs)
        if self.generator.capturing and not self.recording:
            raise RuntimeError("Offset increment outside graph capture encountered unexpectedly.")
        with self.generator.in_use():
            return op(*args, **kwargs)


class Calls(TorchFunctionMode):
    """Sees each call from Python, and sends those that ask for CUDA to the CPU."""

    def __init__(self, gpu):
        super().__init__()
        self.gpu = gpu

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        if (attribute := getattr(function, "__self__", None)) in PROPERTIES and on_gpu(args[0]):
            return PROPERTIES[attribute]
        from_gpu = any(map(on_gpu, tensors_in(args)))
        if from_gpu and function in (Tensor.numpy, Tensor.__array__):
            raise TypeError("can't convert cuda:0 device type tensor to numpy")
        if function is F.one_hot:  # Only the CPU's version reads the labels back, to check them.
            function = one_hot
        if function in (Tensor.cpu, Tensor.cuda):
            function, kwargs["device"] = Tensor.to, function.__name__
        if function is Tensor.to and args[1:] and isinstance(args[1], str | torch.device):
            kwargs |= dict(zip(("device", "dtype", "non_blocking"), args[1:], strict=False))
            args = args[:1]
        to_gpu = from_gpu
        if kwargs.get("device") is not None:
            to_gpu = torch.device(kwargs["device"]).type == "cuda"
            kwargs["device"] = CPU if to_gpu else kwargs["device"]
        if function is Tensor.to and to_gpu != from_gpu:
            kwargs["copy"] = True
        if to_gpu and function in (torch.tensor, Tensor.new_tensor, Tensor.tolist):
            self.gpu.talk_to_host(function)
        self.gpu.is_target = to_gpu
        result = function(*args, **kwargs)
        if function is Tensor.__deepcopy__:
            result.untyped_storage().on_gpu = from_gpu
        if function is torch._C._nn._parse_to and from_gpu:  # For `module.to(tensor)`.
            return CUDA, *result[1:]
        return result


def one_hot(labels, num_classes):
    return (labels[..., None] == torch.arange(num_classes)).long()


class Autocast(torch.autocast):
    def __init__(self, device_type, *args, **kwargs):
        super().__init__("cpu", *args, **kwargs)


@contextmanager
def pretend_cuda():
    """Yields the GPU. Everything is as before once the block ends."""
    gpu, group = Gpu(), torch.optim.Optimizer._group_tensors_by_device_and_dtype

    def group_on_gpu(*args, **kwargs):
        groups = group(*args, **kwargs).items()
        return {(lists[0][0][0].device, dtype): lists for (_, dtype), lists in groups}

    cuda = {
        "is_available": lambda: True,
        "init": lambda: None,
        "device_count": lambda: 1,
        "current_device": lambda: 0,
        "get_arch_list": lambda: ["sm_90"],
        "get_device_properties": lambda _=None: H100,
        "mem_get_info": lambda: (H100.total_memory, H100.total_memory),
        "reset_peak_memory_stats": lambda: None,
        "max_memory_reserved": lambda: 0,
        "synchronize": lambda: None,
        "default_generators": [gpu.generator],
        "manual_seed_all": gpu.generator.manual_seed,
        "get_rng_state": gpu.generator.clone_state,
        "set_rng_state": gpu.generator.set_state,
        "is_current_stream_capturing": lambda: gpu.recording is not None,
        "Stream": object,
        "stream": nullcontext,
        "CUDAGraph": lambda: Graph(gpu),
        "graph": lambda graph, stream: graph,
    }
    with (
        patch.multiple(torch.cuda, **cuda),
        patch.object(torch, "autocast", Autocast),
        patch.object(torch.accelerator, "current_accelerator", lambda **_: None),
        patch.object(Tensor, "pin_memory", Tensor.clone),
        patch.object(torch.optim.Optimizer, "_group_tensors_by_device_and_dtype", group_on_gpu),
        # oneDNN's bf16 gradient is wrong for the one-pixel maps of our tiny images.
        torch.backends.mkldnn.flags(enabled=False, allow_tf32=None),
        Calls(gpu),
        gpu,
    ):
        yield gpu

"""Compiles ResNet-18's step for an H100 with no GPU, and prints what came out as JSON.

It patches torch for good, so it runs as a program. Autograd can't run on CUDA tensors without a
driver: gradients are traced on the meta device, and that graph is then compiled for CUDA.
"""

import json
import sys
from types import SimpleNamespace

import torch
import torch.nn.functional as F
from support import make_spec
from torch._dynamo.device_interface import CudaInterface
from torch._inductor.graph import GraphLowering
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils import _triton
from triton.backends.compiler import GPUTarget
from triton.compiler.compiler import make_backend

from readout_kd.batches.augment import training_images
from readout_kd.networks.build import build_network
from readout_kd.networks.creation import create_model
from readout_kd.runtime import Runtime, compiling

CUDA, META = torch.device("cuda", 0), torch.device("meta")
H100 = SimpleNamespace(
    name="NVIDIA H100",
    gcnArchName="H100",
    major=9,
    minor=0,
    total_memory=80 << 30,
    multi_processor_count=132,
    regs_per_multiprocessor=65536,
    max_threads_per_multi_processor=2048,
    max_threads_per_block=1024,
    warp_size=32,
)
BATCH, SIZE, CLASSES = 96, 224, 7
FAKE = FakeTensorMode(allow_non_fake_inputs=True)


class Generated(BaseException):
    """Carries the source of the kernels, which can't be run here."""


def stand_in_for_the_driver():
    def stop_at_the_source(lowering):
        raise Generated(lowering.codegen()[0].value)

    for place in (torch.cuda, CudaInterface, CudaInterface.Worker):
        place.get_device_properties = lambda *_: H100
    torch.cuda.current_device = lambda: 0
    torch.cuda._lazy_init = lambda: None
    torch.cuda._exchange_device = lambda _: 0
    torch.cuda._maybe_exchange_device = lambda _: 0
    torch.cuda.is_bf16_supported = CudaInterface.is_bf16_supported = lambda *_, **__: True
    torch.cuda.amp.common.amp_definitely_not_available = lambda: False
    CudaInterface.is_available = lambda: True
    _triton.triton_backend = lambda: make_backend(GPUTarget("cuda", 90, 32))
    torch._C._select_conv_backend = lambda *_, **__: torch._C._ConvBackend.Cudnn
    torch._C._conv_determine_backend_memory_format = lambda *_: torch.channels_last
    # Both of these make real tensors.
    torch._inductor.config.joint_graph_constant_folding = False
    torch._inductor.config.shape_padding = False
    torch.compiler.config.force_disable_caches = True
    GraphLowering.compile_to_module = stop_at_the_source


def on_cuda(tensor):
    with FAKE:
        return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device=CUDA)


def resnet18(dropout=0.0):
    spec = make_spec(model="resnet18", size=SIZE, dropout=dropout)
    model = create_model(spec.model, CLASSES, SIZE, None, dropout)
    return build_network(spec, model, Runtime(META))


def count_graphs(function, *inputs):
    """Each graph break adds one."""
    graphs = []

    def backend(graph, _):
        def run(*inputs):
            with FAKE:
                return graph(*inputs)

        graphs.append(graph)
        return run

    torch.compile(function, backend=backend)(*inputs)
    return len(graphs)


def network_graphs(stages, dropout):
    network = resnet18(dropout)
    network.tap_stages(stages)
    network.bf16 = True
    for module in network.modules():
        for name, weight in list(module.named_parameters(recurse=False)):
            setattr(module, name, torch.nn.Parameter(on_cuda(weight)))
        for name, buffer in list(module.named_buffers(recurse=False)):
            setattr(module, name, on_cuda(buffer))
    return count_graphs(network, on_cuda(torch.empty(BATCH, 3, SIZE, SIZE, device=META)))


def kernels(function, *inputs):
    with torch.no_grad():
        try:
            compiling.compile_function(function)(*inputs)
        except Generated as generated:
            (source,) = generated.args
    return {"kernels": source.count("@triton.jit"), "atomics": source.count("tl.atomic_")}


def gradient_kernels(loss, *inputs):
    """Of `loss` and its gradient for each of the inputs that needs one."""

    def with_gradients(*inputs):
        return torch.autograd.grad(loss(*inputs), [x for x in inputs if x.requires_grad])

    graph = make_fx(with_gradients)(*inputs)
    for node in graph.graph.nodes:
        if "device" in node.kwargs:
            node.update_kwarg("device", CUDA)
    graph.recompile()
    return kernels(graph, *map(on_cuda, inputs))


def step_kernels():
    network = resnet18().bfloat16()
    state = dict(network.named_parameters()) | dict(network.named_buffers())

    def loss(images, labels, *values):
        outputs = torch.func.functional_call(network, dict(zip(state, values, strict=True)), images)
        return F.cross_entropy(outputs.logits, labels)

    images = torch.empty(BATCH, 3, SIZE, SIZE, dtype=torch.bfloat16, device=META)
    labels = torch.empty(BATCH, dtype=torch.int64, device=META)
    return gradient_kernels(loss, images, labels, *state.values())


if __name__ == "__main__":
    stand_in_for_the_driver()
    batch = {name: on_cuda(tensor) for name, tensor in torch.load(sys.argv[1]).items()}
    found = {
        "graphs": {
            "network": network_graphs((), dropout=0.0),
            "readouts and dropout": network_graphs((1, 2, 3, 4), dropout=0.1),
            "augmentation": count_graphs(training_images, batch),
        },
        "augmentation": kernels(training_images, batch),
        "step": step_kernels(),
    }
    print(json.dumps(found))

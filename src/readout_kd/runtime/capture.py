"""A training step as one CUDA graph."""

import gc
from collections.abc import Callable

import torch
from torch import Tensor

Tensors = dict[str, Tensor]
Step = Callable[[Tensors], Tensors]

WARM_UP_STEPS = 3


class CaptureFailed(RuntimeError):
    pass


class CapturedStep:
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
            gc.collect()  # Freeing an old graph in the middle of a capture would spoil it.
            try:
                # The outer block restores the stream, which a failed capture wouldn't.
                with (
                    torch.cuda.stream(self.stream),
                    torch.cuda.graph(self.graph, stream=self.stream),
                ):
                    self.outputs = self.step(self.inputs)
            except RuntimeError as error:
                _release_generator()
                raise CaptureFailed(str(error)) from error
        for name, tensor in inputs.items():
            self.inputs[name].copy_(tensor)
        self.graph.replay()
        return {name: tensor.clone() for name, tensor in self.outputs.items()}


def _release_generator() -> None:
    """After a failed capture, torch 2.11 refuses random numbers. A copy of the state is clean."""
    generator = torch.cuda.default_generators[torch.cuda.current_device()]
    generator.graphsafe_set_state(generator.clone_state())

"""A stand-in for a CUDA graph on a CPU: the same kernels on the same memory, without the Python."""

from contextlib import nullcontext
from types import SimpleNamespace

import torch
import torch.nn.functional as F
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from readout_kd.runtime import capture

# These read a value on the host or copy one from it, which CUDA refuses while it records.
REFUSED = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
aten = torch.ops.aten


class TapedGraph(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.tape, self.replays = [], 0

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        # Indexing has a fixed shape unless it is by a mask.
        by_position = op is aten.index.Tensor and all(
            index is None or index.dtype != torch.bool for index in args[1]
        )
        if op is aten.lift_fresh.default or (REFUSED & set(op.tags) and not by_position):
            raise RuntimeError(f"{op} is not permitted while a graph is recorded")
        result = op(*args, **kwargs or {})
        if op.namespace == "aten" and not op.is_view and torch.Tag.inplace_view not in op.tags:
            call = (args, kwargs or {}, result)
            self.tape.append((op, *tree_map_only(torch.Tensor, torch.detach, call)))
        return result

    @torch.no_grad()
    def replay(self):
        self.replays += 1
        # CUDA records without running. Here the recording was the first run.
        for op, args, kwargs, kept in self.tape if self.replays > 1 else []:
            for old, new in zip(tree_leaves(kept), tree_leaves(op(*args, **kwargs)), strict=True):
                if old is not None and old.data_ptr() != new.data_ptr():
                    old.copy_(new)


def install(monkeypatch):
    cuda = SimpleNamespace(
        CUDAGraph=TapedGraph,
        graph=lambda graph, stream: graph,
        Stream=object,
        stream=nullcontext,
        synchronize=lambda: None,
    )
    monkeypatch.setattr(capture, "torch", SimpleNamespace(cuda=cuda))
    # Only a CPU's version reads the labels back, to check their range.
    monkeypatch.setattr(F, "one_hot", lambda labels, count: torch.eye(count).long()[labels])

"""What the compiler makes of our step for an H100. This needs a CUDA build of torch, but no GPU."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from support import make_spec

from readout_kd.batches.feed import Feed
from readout_kd.batches.stream import Stream
from readout_kd.runtime import Runtime

pytestmark = pytest.mark.skipif(not torch.version.cuda, reason="needs a CUDA build of torch")


def test_resnet18_compiles_with_no_graph_break_and_no_atomics(store, tmp_path):
    """A break costs time, and atomic additions make two runs of one seed differ."""
    stream = Stream(store, make_spec(recipe=True).stream)
    (batch,) = Feed(store, Runtime(torch.device("cpu")))([stream[0]])
    torch.save(batch, tmp_path / "batch.pt")
    program = [sys.executable, Path(__file__).with_name("h100_kernels.py"), tmp_path / "batch.pt"]
    found = json.loads(subprocess.check_output(program, text=True))
    assert found["graphs"] == {"network": 1, "readouts and dropout": 1, "augmentation": 1}
    for part in ("augmentation", "step"):
        assert found[part]["kernels"] > 0
        assert found[part]["atomics"] == 0, part

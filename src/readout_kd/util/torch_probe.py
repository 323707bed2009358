"""What torch says about this machine's GPUs. Run as a program, it prints that as JSON."""

import json
import warnings
from typing import Any

import torch


def probe() -> dict[str, Any]:
    """The arguments of `gpus.TorchReport`. No GPU memory is taken, so a busy GPU answers too."""
    report = {"version": str(torch.__version__), "cuda": torch.version.cuda}
    try:
        with warnings.catch_warnings(action="ignore"):  # They would repeat our own message.
            torch.cuda.init()
    except (RuntimeError, AssertionError) as error:
        return report | {"error": str(error).strip().partition("\n")[0]}
    devices = [
        {
            "name": device.name,
            "uuid": f"GPU-{device.uuid}",
            "capability": 10 * device.major + device.minor,
            "memory": device.total_memory,
        }
        for device in map(torch.cuda.get_device_properties, range(torch.cuda.device_count()))
    ]
    return report | {"architectures": torch.cuda.get_arch_list(), "devices": devices}


if __name__ == "__main__":
    print(json.dumps(probe()))

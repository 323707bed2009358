"""Why torch can't use a GPU that is there, and what to do about it."""

import re
from dataclasses import dataclass, field
from typing import NamedTuple, TypedDict

INSTALL_PAGE = "https://pytorch.org/get-started/locally/"
CUDA_12_BUILD = f"the CUDA 12.6 builds (cu126) of torch and torchvision from {INSTALL_PAGE}"
ON_THE_CPU = (
    "To train on the CPU instead, put `resources: {gpu: false}` in the config, or set "
    'CUDA_VISIBLE_DEVICES="".'
)
# The oldest Linux driver for each major version of CUDA, from NVIDIA's release notes.
MIN_DRIVER = {12: 525, 13: 580}
# The compute capabilities that torch's CUDA 12.6 build has kernels for.
CUDA_12_CAPABILITIES = range(50, 91)


class Device(TypedDict):
    name: str
    uuid: str
    # 86 stands for compute capability 8.6.
    capability: int
    # In bytes.
    memory: int


@dataclass(frozen=True)
class TorchReport:
    version: str
    # The version of CUDA that torch was built with, if any.
    cuda: str | None
    # Why CUDA didn't start.
    error: str | None = None
    architectures: list[str] = field(default_factory=list)
    devices: list[Device] = field(default_factory=list)

    @property
    def build(self) -> str:
        return f"torch {self.version} ({f'CUDA {self.cuda}' if self.cuda else 'without CUDA'})"


class Problem(NamedTuple):
    cause: str
    remedy: str

    def __str__(self) -> str:
        return f"{self.cause} {self.remedy} {ON_THE_CPU}"


def find_problem(report: TorchReport, expected_gpus: int) -> Problem | None:
    if report.error:
        return _cuda_did_not_start(report, report.error)
    if len(report.devices) < expected_gpus:
        return Problem(
            f"{expected_gpus} GPUs are listed, but torch sees {len(report.devices)}.",
            "Set CUDA_VISIBLE_DEVICES to GPUs that exist and work. `nvidia-smi -L` lists them.",
        )
    # A build for AMD's GPUs names its architectures in another way.
    for device in report.devices if report.cuda else []:
        if not _has_kernels(report, device):
            return _no_kernels(report, device)
    return None


def _cuda_did_not_start(report: TorchReport, error: str) -> Problem:
    if report.cuda is None:
        return Problem(
            f"There is a GPU, but the installed {report.build} can't use it.",
            f"Install CUDA builds of torch and torchvision from {INSTALL_PAGE}.",
        )
    if "too old" in error or "insufficient" in error:
        major = int(report.cuda.partition(".")[0])
        needed = f"version {MIN_DRIVER[major]} or later" if major in MIN_DRIVER else "the latest"
        other = f", or install {CUDA_12_BUILD}, which need {MIN_DRIVER[12]}" if major > 12 else ""
        return Problem(
            f"The NVIDIA driver is too old for {report.build}.",
            f"Update the driver to {needed}{other}.",
        )
    return Problem(
        f"A GPU is listed, but {report.build} can't start CUDA: {error.rstrip('.')}.",
        "Check that `nvidia-smi` works, and that CUDA_VISIBLE_DEVICES names only GPUs that it "
        "lists. After a driver update, restart the machine.",
    )


def _has_kernels(report: TorchReport, device: Device) -> bool:
    """Machine code (sm_) runs within its major version, and PTX (compute_) on any later GPU."""
    capability = device["capability"]
    return any(
        int(built) <= capability and (kind == "compute" or int(built) // 10 == capability // 10)
        for kind, built in re.findall(r"(sm|compute)_(\d+)", " ".join(report.architectures))
    )


def _no_kernels(report: TorchReport, device: Device) -> Problem:
    capability = device["capability"]
    if capability in CUDA_12_CAPABILITIES:
        remedy = f"Install {CUDA_12_BUILD}."
    elif capability in range(CUDA_12_CAPABILITIES.start):
        remedy = "No current build of torch supports a GPU this old."
    else:
        remedy = f"Install torch and torchvision for the newest CUDA from {INSTALL_PAGE}."
    if others := [other["uuid"] for other in report.devices if _has_kernels(report, other)]:
        remedy += f" To use only the other GPUs, set CUDA_VISIBLE_DEVICES={','.join(others)}."
    return Problem(
        f"The installed {report.build} has no kernels for the {device['name']}, whose compute "
        f"capability is {capability / 10}.",
        remedy,
    )

"""The folders that all experiments in a working folder share."""

from pathlib import Path

RESULTS = Path("results")
RUNS = RESULTS / "_runs"

RESOURCES = Path("resources")
DOWNLOADS = RESOURCES / "downloads"
IMAGE_STORES = RESOURCES / "datasets"
WEIGHTS = RESOURCES / "weights"


def pretrained_weights(model: str) -> Path:
    return WEIGHTS / f"{model}.safetensors"

"""The time of `fit` on inputs of every shape, and the latency and memory of using its export."""

import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import timm
import torch

from benchmarks.baseline import frozen
from benchmarks.fitted import COMMAND, timed_fit
from benchmarks.harness import heading, row, write_photos
from readout_kd.deploy.onnx_classifier import onnxruntime
from readout_kd.deploy.predict import model_file
from readout_kd.recipe.settings import IMAGE_SIZE, TEACHER

# Images, domains and classes.
SHAPES = ((30, 1, 2), (25_000, 20, 345))
TURNS, CALLS = 20, 5
STREAMED = 100_000
# A process starts with its parent's peak, so the command needs a small parent.
PEAK_KB = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def shapes(scratch: Path, minutes: float | None) -> None:
    heading("fit on made-up JPEGs", "Images", "Domains", "Classes", "--minutes", "Seconds", "Again")
    for images, domains, classes in SHAPES:
        data = write_photos(
            scratch / f"{images}", [images // domains] * domains, classes, (256, 192)
        )
        times = (timed_fit(data, scratch / f"{images}-fit", minutes=minutes) for _ in range(2))
        row(images, domains, classes, minutes or "", *(f"{seconds:.0f}" for seconds in times))


def latency(model: Path, scratch: Path) -> None:
    files = {"Our export": model_file(model)}
    plain = {
        "ResNet-18 at 224 px": (timm.create_model("resnet18").eval(), 224),
        "DINOv2-S at 168 px": (frozen.network(), frozen.SIZE),
        "The teacher": (timm.create_model(TEACHER, img_size=IMAGE_SIZE).eval(), IMAGE_SIZE),
    }
    for number, (name, (network, size)) in enumerate(plain.items()):
        files[name], example = scratch / f"{number}.onnx", (torch.zeros(1, 3, size, size),)
        torch.onnx.export(network, example, files[name], external_data=False, verbose=False)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    sessions = [onnxruntime.InferenceSession(file, options) for file in files.values()]
    times = np.empty((TURNS, len(sessions), CALLS))
    for turn, index, call in np.ndindex(times.shape):
        (given,) = sessions[index].get_inputs()
        image, began = np.ones([1, *given.shape[1:]], np.float32), time.perf_counter()
        sessions[index].run(None, {given.name: image})
        times[turn, index, call] = time.perf_counter() - began
    heading("One image on one thread in ONNX Runtime, in turns", "Model", "Median ms", "MB")
    for (name, file), median in zip(files.items(), np.median(times, (0, 2)), strict=True):
        row(name, f"{1000 * median:.1f}", f"{file.stat().st_size / 1e6:.0f}")


def streaming(model: Path, classes: list[str], scratch: Path) -> None:
    (photo,) = write_photos(scratch / "one", [1], 1, (64, 48)).rglob("*.jpg")
    for number in range(STREAMED):
        (folder := scratch / "many" / classes[number % len(classes)]).mkdir(
            parents=True, exist_ok=True
        )
        (folder / f"{number}.jpg").write_bytes(photo.read_bytes())
    heading(f"{STREAMED:,} images", "Command", "Seconds", "Peak MB")
    for name in ("predict", "evaluate"):
        began, command = time.perf_counter(), [*COMMAND, name, model, scratch / "many"]
        peak = int(subprocess.check_output([sys.executable, "-c", PEAK_KB, *command]))
        row(name, f"{time.perf_counter() - began:.0f}", peak // 1024)

"""The time that a network takes for one image, on one thread of this machine's CPU."""

import statistics
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch

from readout_kd.deploy.onnx_classifier import OnnxClassifier
from readout_kd.runtime import Runtime
from readout_kd.spec.records import RECORD, RunRecord
from readout_kd.train.teacher_outputs import open_teacher

MIN_CALLS, SECONDS = 3, 0.5


def onnx_latency_ms(path: Path) -> float:
    classifier = OnnxClassifier(path, threads=1)
    size = classifier.about["image_size"]
    pixels = np.zeros((1, size, size, 3), np.uint8)
    return _median_ms(lambda: classifier.logits(pixels))


@torch.no_grad()
def teacher_latency_ms(run: Path) -> float:
    """In fp32."""
    record, threads = RunRecord.read(run / RECORD), torch.get_num_threads()
    network = open_teacher(record, record.verified_model(run), Runtime(torch.device("cpu"))).eval()
    image = torch.zeros(1, 3, record.settings.input_size, record.settings.input_size)
    torch.set_num_threads(1)
    latency = _median_ms(lambda: network(image))
    torch.set_num_threads(threads)
    return latency


def _median_ms(call: Callable[[], object]) -> float:
    """By the thread's own clock, which stands still while other jobs have the core."""
    times: list[float] = []
    while len(times) < MIN_CALLS or sum(times) < SECONDS:
        began = time.thread_time()
        call()
        times.append(time.thread_time() - began)
    return round(1000 * statistics.median(times), 2)

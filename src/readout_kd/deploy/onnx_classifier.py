"""A `model.onnx`, run by ONNX Runtime on the CPU."""

import os
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from readout_kd.errors import UserError
from readout_kd.spec.model_files import read_about
from readout_kd.util.provenance import usable_cores

# Unless this is set before it loads, ONNX Runtime reports its use to Microsoft.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
onnxruntime = import_module("onnxruntime")

INPUT, OUTPUT = "images", "logits"
PIXELS_PER_THREAD = 8 * 224**2


class OnnxClassifier:
    def __init__(self, path: Path, threads: int | None = None) -> None:
        self.threads = threads or usable_cores()
        options = onnxruntime.SessionOptions()
        # Our own threads each take some images, which is quicker than sharing each layer.
        options.intra_op_num_threads = 1
        try:
            self.session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        except Exception as error:  # Its errors have no common base.
            raise UserError(f"{path} isn't a readable ONNX file: {error}") from error
        self.about = read_about(self.session.get_modelmeta().custom_metadata_map, path)
        self.batch_size = self.threads * max(1, PIXELS_PER_THREAD // self.about["image_size"] ** 2)

    def logits(self, pixels: NDArray[np.uint8]) -> NDArray[np.float32]:
        # int8 rounds to the range of a whole batch, so an image's answer would depend on others.
        count = len(pixels) if self.about.get("int8") else min(len(pixels), self.threads)
        parts = np.array_split(pixels, count)
        if min(count, self.threads) == 1:
            return np.concatenate([self._run(part) for part in parts])
        with ThreadPoolExecutor(self.threads) as pool:
            return np.concatenate(list(pool.map(self._run, parts)))

    def _run(self, pixels: NDArray[np.uint8]) -> NDArray[np.float32]:
        mean, std = (np.float32(self.about[key]).reshape(3, 1, 1) for key in ("mean", "std"))
        planes = np.ascontiguousarray(pixels.transpose(0, 3, 1, 2), np.float32)
        return self.session.run([OUTPUT], {INPUT: (planes / 255 - mean) / std})[0]

"""A `model.onnx`, run by ONNX Runtime on the CPU."""

import os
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
PIXELS_PER_BATCH = 16 * 224**2


class OnnxClassifier:
    def __init__(self, path: Path, threads: int | None = None) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads or usable_cores()
        # Between batches the cores are needed for decoding.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        try:
            self.session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        except Exception as error:  # Its errors have no common base.
            raise UserError(f"{path} isn't a readable ONNX file: {error}") from error
        self.about = read_about(self.session.get_modelmeta().custom_metadata_map, path)
        self.batch_size = max(1, PIXELS_PER_BATCH // self.about["image_size"] ** 2)

    def logits(self, pixels: NDArray[np.uint8]) -> NDArray[np.float32]:
        mean, std = (np.float32(self.about[key]).reshape(3, 1, 1) for key in ("mean", "std"))
        planes = np.ascontiguousarray(pixels.transpose(0, 3, 1, 2), np.float32)
        return self.session.run([OUTPUT], {INPUT: (planes / 255 - mean) / std})[0]

"""Times the product beside the baseline, and prints Markdown tables."""

import argparse
import tempfile
from pathlib import Path

from benchmarks import commands, planning, preparation, whole_job
from benchmarks.harness import CORES, Inputs, write_photos
from readout_kd.util.gpus import visible_gpus
from readout_kd.util.provenance import processor, software

PARTS = (
    "steps",
    "models",
    "dinov2",
    "methods",
    "job",
    "commands",
    "planning",
    "decoding",
    "scale",
    "accuracy",
)
PACS_COUNTS = [2048, 2344, 1670, 3929]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "parts",
        nargs="*",
        help=f"of {', '.join(PARTS)}; by default steps, decoding and, with a GPU, job",
    )
    parser.add_argument(
        "--data", type=Path, help="a PACS folder; by default, made-up JPEGs of its size"
    )
    parser.add_argument(
        "--weights", type=Path, help="ResNet-18's, as safetensors; by default random"
    )
    parser.add_argument(
        "--baseline-steps",
        type=int,
        default=whole_job.STEPS,
        help="time this many of the baseline job's steps and project the rest",
    )
    parser.add_argument("--seeds", type=int, default=6, help="for accuracy; at least 2")
    arguments = parser.parse_args()
    parts = arguments.parts or ["steps", "decoding", *["job"] * bool(visible_gpus())]
    if unknown := set(parts) - set(PARTS):
        parser.error(f"unknown parts: {', '.join(unknown)}")
    if "accuracy" in parts and not (arguments.data and arguments.weights and arguments.seeds > 1):
        parser.error("accuracy needs --data, --weights and at least 2 seeds")

    # Not at the top: each timed process imports this file, and must pay for torch itself.
    import torch

    from benchmarks import accuracy, cpu_steps, gpu_steps

    on_gpu = torch.cuda.is_available()
    steps, gpu = (gpu_steps, torch.cuda.get_device_name()) if on_gpu else (cpu_steps, "no GPU")
    print(f"{processor()}, {CORES} cores, {gpu}. {software('torch', 'timm', 'pillow')}")
    with tempfile.TemporaryDirectory() as folder:
        scratch, data = Path(folder), arguments.data
        if data is None and {"steps", "models", "dinov2", "methods", "job"} & set(parts):
            data = write_photos(scratch / "images", PACS_COUNTS, 7, (227, 227))
        inputs = Inputs(data, scratch, arguments.weights)
        runners = {
            "steps": lambda: steps.run(inputs),
            "models": lambda: steps.other_models(inputs),
            "dinov2": lambda: cpu_steps.dinov2(inputs),
            "methods": lambda: cpu_steps.further_methods(inputs),
            "planning": lambda: planning.run(scratch),
            "commands": lambda: commands.run(scratch),
            "job": lambda: whole_job.run(inputs, arguments.baseline_steps),
            "decoding": lambda: preparation.decoding(scratch),
            "scale": lambda: preparation.scale(scratch),
            "accuracy": lambda: accuracy.run(inputs, range(arguments.seeds)),
        }
        for part in parts:
            runners[part]()


if __name__ == "__main__":
    main()

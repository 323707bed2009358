"""Decoding large JPEGs beside a plain Pillow loop, and preparation at ten times the size."""

import json
import resource
import shutil
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.commands import time_command
from benchmarks.harness import CORES, heading, in_fresh_process, row, write_photos
from readout_kd.datasets.prepare import prepare
from readout_kd.datasets.source import Source

SIZE = 224


def decoding(scratch: Path) -> None:
    heading(
        f"Decoding on {CORES} cores, ms per image",
        "JPEG",
        "Pillow open and resize",
        "Ours",
        "Ratio",
    )
    for size in ((2048, 1536), (4000, 3000)):
        root = write_photos(scratch / "photos", [24 * CORES] * 2, 4, size)
        files = sorted(root.glob("*/*/*"))
        started = time.perf_counter()
        with ProcessPoolExecutor(CORES) as pool:
            np.save(scratch / "plain.npy", list(pool.map(_open_and_resize, files)))
        plain = time.perf_counter() - started
        ours = _prepare(root, scratch / "store")[0]
        kind = f"{size[0] * size[1] / 1e6:.0f} megapixels, {files[0].stat().st_size / 1e6:.1f} MB"
        row(
            kind,
            *(f"{1000 * side / len(files):.1f}" for side in (plain, ours)),
            f"{plain / ours:.1f}×",
        )
        for folder in (root, scratch / "store"):
            shutil.rmtree(folder)


def scale(scratch: Path) -> None:
    """The larger store takes 38 GB."""
    heading(
        f"Preparation at {SIZE} px on {CORES} cores",
        "Images",
        "ms per image",
        "Peak memory, MB",
        "Dry run, s",
    )
    for count in (25_000, 250_000):
        root = write_photos(scratch / "many", [count // 5] * 5, 50, (64, 48))
        seconds, megabytes = in_fresh_process(_prepare, root, scratch / "store")
        shutil.rmtree(scratch / "store")
        (scratch / "many.json").write_text(json.dumps({"datasets": [{"path": "many"}]}))
        dry_run = time_command(scratch, "run", "-n", "--configfile", "many.json")
        row(f"{count:,}", f"{1000 * seconds / count:.3f}", f"{megabytes:.0f}", f"{dry_run:.1f}")
        shutil.rmtree(root)


def _open_and_resize(path: Path) -> np.ndarray:
    return np.asarray(
        Image.open(path).convert("RGB").resize((SIZE, SIZE), Image.Resampling.BILINEAR)
    )


def _prepare(root: Path, store: Path) -> tuple[float, float]:
    """Seconds, and an upper bound on the memory of all processes together."""
    started = time.perf_counter()
    prepare(Source("benchmark", root), SIZE, store, CORES)
    own, worker = (
        resource.getrusage(who).ru_maxrss
        for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)
    )
    return time.perf_counter() - started, (own + CORES * worker) / 1024

"""Measures `readout-kd fit` and its exports, and prints Markdown tables."""

import argparse
import tempfile
from pathlib import Path

import readout_kd
from benchmarks import fit_accuracy, fit_ingredients, fit_speed
from benchmarks.fitted import FEW, domains_of
from benchmarks.harness import CORES
from readout_kd.util.provenance import processor, software

NEEDS = {
    **dict.fromkeys(("folds", "new", "unlabelled", "unknown"), "data"),
    **dict.fromkeys(("ingredients", "networks"), "data"),
    **dict.fromkeys(("latency", "streaming"), "model"),
    "shapes": None,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.fit", description=__doc__)
    parser.add_argument("parts", nargs="+", choices=NEEDS)
    parser.add_argument("--data", type=Path, help="a folder of domain/class/image, such as PACS")
    parser.add_argument("--model", type=Path, help="a folder that fit wrote")
    parser.add_argument("--held-out", nargs="+", help="by default, each domain in turn")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--minutes", type=float, help="for folds, new, networks and shapes")
    without = [*fit_ingredients.WITHOUT]
    parser.add_argument("--without", nargs="+", choices=without, default=without)
    parser.add_argument("--images", type=int, default=FEW, help="of a domain, for new, networks")
    parser.add_argument("--keep", type=Path, help="a folder in which to keep what fit writes")
    given = parser.parse_args()
    for part in given.parts:
        if (need := NEEDS[part]) and not getattr(given, need):
            parser.error(f"{part} needs --{need}")
    data, seeds = given.data and given.data.resolve(), range(given.seeds)
    held_out = given.held_out or (data and domains_of(data))
    print(f"{processor()}, {CORES} cores. {software('torch', 'timm', 'onnxruntime')}")
    with tempfile.TemporaryDirectory() as folder:
        (scratch := (given.keep or Path(folder)).resolve()).mkdir(parents=True, exist_ok=True)
        runners = {
            "folds": lambda: fit_accuracy.folds(data, scratch, seeds, given.minutes),
            "new": lambda: fit_accuracy.new_domain(
                data, scratch, seeds, held_out, given.images, given.minutes
            ),
            "unlabelled": lambda: fit_accuracy.unlabelled(data, scratch, seeds, held_out),
            "unknown": lambda: fit_accuracy.unknown_class(data, scratch, held_out),
            "ingredients": lambda: fit_ingredients.ingredients(
                data, scratch, seeds, held_out, given.without
            ),
            "networks": lambda: fit_ingredients.networks(
                data, scratch, held_out, given.images, given.minutes
            ),
            "shapes": lambda: fit_speed.shapes(scratch, given.minutes),
            "latency": lambda: fit_speed.latency(given.model, scratch),
            "streaming": lambda: fit_speed.streaming(
                given.model, readout_kd.load(given.model).classes, scratch
            ),
        }
        for part in given.parts:
            runners[part]()


if __name__ == "__main__":
    main()

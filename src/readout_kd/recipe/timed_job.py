"""Prints the seconds that a job takes to start, and for an image in training and in scoring."""

import json
import sys
import tempfile
from pathlib import Path
from time import perf_counter

from readout_kd.errors import plainly
from readout_kd.recipe.settings import FREEZE_EARLY, IMAGE_SIZE, STUDENT
from readout_kd.spec.options import MethodOptions
from readout_kd.spec.settings import RANDOM, RunSpec, Training
from readout_kd.util.gpus import claim_gpu
from readout_kd.util.startup import quick_imports

# Of a training step's time. On a GPU it is more, since scoring isn't captured.
FORWARD_SHARES = {False: 0.45, True: 1.0}
BATCHES = {False: 8, True: 32}
TIMED_STEPS = 5
# A job also loads its weights, and saves and stores its model.
START_OVER_IMPORTS = 1.6


@plainly
def main(threads: int, scratch: Path) -> None:
    began = perf_counter()
    with quick_imports():
        import torch

        from readout_kd.batches.feed import Feed
        from readout_kd.doctor import timing
        from readout_kd.doctor.made_up import FOLD, made_up_store
        from readout_kd.runtime import Runtime
        from readout_kd.train.loop import run_steps
        from readout_kd.train.run import build_method

    start = START_OVER_IMPORTS * (perf_counter() - began)
    torch.set_num_threads(threads)
    gpu = Runtime.plain().on_gpu
    train = Training(
        steps=timing.ENOUGH_STEPS, batch_per_domain=BATCHES[gpu], freeze_early=FREEZE_EARLY
    )
    spec = RunSpec(FOLD, "student", "", "erm", MethodOptions(), STUDENT, RANDOM, IMAGE_SIZE, train)
    store, runtime = made_up_store(scratch, 1, IMAGE_SIZE), Runtime.detect(spec, steps=1)
    steps = run_steps(build_method(spec, store, None, runtime), Feed(store, runtime), spec.stream)
    timing.seconds_for(steps, timing.first_steps(runtime), runtime)
    # The quickest, since early steps are still slowed by getting their memory.
    step = min(timing.seconds_for(steps, 1, runtime) for _ in range(TIMED_STEPS))
    image = step / BATCHES[gpu]
    print(json.dumps([start, image, FORWARD_SHARES[gpu] * image]))


if __name__ == "__main__":
    with claim_gpu(wanted=True), tempfile.TemporaryDirectory() as folder:
        main(int(sys.argv[1]), Path(folder))

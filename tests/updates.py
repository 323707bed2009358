"""A few training steps, in a form that two paths can be compared by."""

import torch
from support import random_teacher, randomise_norms

from readout_kd.batches.feed import Feed
from readout_kd.train.loop import run_steps
from readout_kd.train.run import build_method

# Each phase is then warmed up, captured, and replayed on other batches.
STEPS = 14


def train(spec, store, runtime, resident=True):
    """What every update reported, and how far each part of the method moved."""
    feed, teacher = Feed(store, runtime, resident), random_teacher(spec, store)
    method = build_method(spec, store, None, runtime, teacher)
    randomise_norms(method)
    start = {name: value.clone() for name, value in method.state_dict().items()}
    reports = [report for step in run_steps(method, feed, spec.stream, teacher) for report in step]
    moves = {}
    for name, value in method.state_dict().items():
        moves.setdefault(name.split(".")[0], []).append((value - start[name]).float().ravel())
    return reports, {part: torch.cat(values) for part, values in moves.items()}

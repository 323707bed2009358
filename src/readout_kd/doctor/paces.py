"""Timing the models of an experiment on this machine."""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from statistics import geometric_mean
from time import monotonic, perf_counter

import numpy as np

from readout_kd.batches.feed import Feed
from readout_kd.doctor import timing
from readout_kd.doctor.made_up import made_up_store, on_made_up_images
from readout_kd.methods.base import Method
from readout_kd.plan import costs
from readout_kd.plan.costs import Pace
from readout_kd.plan.work import Work
from readout_kd.runtime import Runtime, with_fallbacks
from readout_kd.spec.frozen import FROZEN
from readout_kd.spec.model_sizes import ModelSizes
from readout_kd.train.evaluate import predict
from readout_kd.train.loop import run_steps
from readout_kd.train.run import build_method
from readout_kd.train.teacher_outputs import stream_outputs

# A CPU is timed on a smaller batch where the real one would take longer than this.
LONGEST_CPU_STEP = 2.0
SECONDS_TO_CREATE_A_PARAMETER = 30e-9
EVALUATION_BATCHES = 2


@dataclass
class Paces:
    """Times the costliest jobs first, and scales the rest from those when time runs out."""

    sizes: ModelSizes
    gpu: bool
    threads: int
    folder: Path
    # By `time.monotonic`.
    deadline: float
    # Measured over projected, for each model that has been timed. It begins with the check's.
    slowdowns: list[float]

    def of(self, jobs: list[Work]) -> tuple[dict[Work, Pace], set[str]]:
        """Each job's pace, and the models that there was no time for."""
        alike: dict[Hashable, list[Work]] = defaultdict(list)
        for work in jobs:
            alike[_what_sets_the_pace(work)].append(work)
        imports, untimed = timing.import_seconds(), set()
        paces: dict[Work, Pace] = {}
        for group in sorted(alike.values(), key=self._projected_seconds, reverse=True):
            work = group[0]
            trains = costs.run_of(work).method not in FROZEN
            if trains and monotonic() + self._seconds_to_time(work) < self.deadline:
                pace = self._measure(work)
                pace = pace._replace(start=pace.start + imports)
            else:
                pace = self._scaled(work)
                untimed.add(costs.run_of(work).model)
            paces |= dict.fromkeys(group, pace)
        return paces, untimed

    def _projected(self, work: Work) -> Pace:
        return costs.projected_pace(work, self.sizes, self.gpu, self.threads)

    def _projected_seconds(self, group: list[Work]) -> float:
        return sum(costs.seconds(work, self._projected(work)) for work in group)

    def _scaled(self, work: Work) -> Pace:
        start, *per_image = self._projected(work)
        return Pace(start, *(geometric_mean(self.slowdowns) * each for each in per_image))

    def _batch_per_domain(self, work: Work) -> int:
        real = costs.run_of(work).train.batch_per_domain
        affordable = int(LONGEST_CPU_STEP / (self._scaled(work).train * work.source_domains))
        return real if self.gpu else max(2, min(real, affordable))

    def _seconds_to_time(self, work: Work) -> float:
        pace = self._scaled(work)
        step = pace.train * work.source_domains * self._batch_per_domain(work)
        creating = SECONDS_TO_CREATE_A_PARAMETER * costs.size_of(work, self.sizes).parameters
        return pace.start + creating + (10 if self.gpu else 5) * step + 3 * timing.SECONDS_TO_TIME

    def _measure(self, work: Work) -> Pace:
        run, batch_per_domain = costs.run_of(work), self._batch_per_domain(work)
        spec = on_made_up_images(run, timing.ENOUGH_STEPS, batch_per_domain)
        store = made_up_store(self.folder, work.source_domains, work.image_size)
        images = work.source_domains * batch_per_domain

        def attempt(runtime: Runtime) -> Pace:
            began = perf_counter()
            method, feed = build_method(spec, store, None, runtime), Feed(store, runtime)
            teaches = work.kind == "teacher_outputs"
            steps = (
                stream_outputs(method.network, feed, spec.stream)
                if teaches
                else run_steps(method, feed, spec.stream)
            )
            timing.seconds_for(steps, timing.first_steps(runtime), runtime)
            until_steady = perf_counter() - began
            step = timing.seconds_each(steps, runtime)
            start = max(0, until_steady - timing.first_steps(runtime) * step)
            if teaches:
                return self._scaled(work)._replace(start=start, teach=step / images)
            evaluate = score = _seconds_to_predict(method, feed, work.image_size)
            if run.role == "student" and runtime.bf16:
                method.network.bf16 = False
                score = _seconds_to_predict(method, feed, work.image_size)
            train = step / images * costs.live_teacher_slowdown(work, self.sizes, self.gpu)
            self.slowdowns.append(train / self._projected(work).train)
            return Pace(start, train, self._scaled(work).teach, evaluate, score)

        return with_fallbacks(attempt, Runtime.detect(run))


def _seconds_to_predict(method: Method, feed: Feed, image_size: int) -> float:
    """For one image."""
    rows = np.arange(EVALUATION_BATCHES * feed.runtime.evaluation_batch(image_size))
    passes = (predict(method, feed, rows % len(feed.store.labels)) for _ in count())
    next(passes)
    return timing.seconds_each(passes, feed.runtime) / len(rows)


def _what_sets_the_pace(work: Work) -> Hashable:
    run = costs.run_of(work)
    train = run.train
    settings = (train.batch_per_domain, train.precision, train.freeze_bn, train.augment)
    frozen = run.method in FROZEN
    networks = (run.role, run.model, run.input_size, frozen, costs.runs_its_teacher(work))
    # Whether a job is compiled depends on its steps.
    return work.kind, networks, work.source_domains, train.steps, settings

"""The largest recipe that a machine can run in a given time."""

import heapq
from bisect import bisect_right
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from readout_kd.recipe.settings import Data, Recipe

MAX_FOLDS = 5
# Rather than train on fewer views than these, more time is taken or fewer domains are held out.
WORTHWHILE_VIEWS, VIEWS_PER_CLASS = 500, 5
MIN_VIEWS, MAX_VIEWS = 32, 200_000
# Passes over the data: that are enough, and beyond which even spare time isn't used.
ENOUGH_EPOCHS, MAX_EPOCHS = 4, 40
# The times of the other networks, as multiples of the student's.
TEACHER_COST, LABELLER_COST = 3.7, 6.5
# As multiples of the time that a training job takes to start: what comes before the first job, and
# after the last; checking the int8 model on an image; and an image and a class in fitting a head.
OPENING, CLOSING, INT8_IMAGE, HEAD_CELL = 1.5, 4.5, 4e-3, 1.2e-6


class Machine(NamedTuple):
    # How many training jobs run at once, and the threads of each.
    parallel: int
    threads: int
    # Seconds, while so many run: for a job to start, and for an image in training and in scoring.
    start: float
    train: float
    evaluate: float


def default_minutes(data: Data) -> float:
    """It grows slowly with the data, from 2.6 for 300 images to 11 for 10,000 or more."""
    minutes = min(11, max(2, 2.6 * (sum(data.sizes.values()) / 300) ** 0.41))
    return float(minutes * (2.5 if data.unlabelled else 1))


def plan_recipe(data: Data, machine: Machine, seconds: float, asked_for: bool) -> Recipe:
    """A time that was `asked_for` is used up and kept to. The default one yields to the folds."""
    images = sum(data.trainable.values())
    enough, most = (
        min(MAX_VIEWS, max(200, epochs * images)) for epochs in (ENOUGH_EPOCHS, MAX_EPOCHS)
    )

    def largest(recipe: Recipe) -> Recipe:
        views = range(MIN_VIEWS, (most if asked_for else enough) + 1)
        affordable = bisect_right(
            views, seconds, key=lambda own: expected_seconds(replace(recipe, views=own), machine)
        )
        return replace(recipe, views=views[max(0, affordable - 1)])

    domains = _in_order_of_holding_out(data)
    worthwhile = min(enough, max(WORTHWHILE_VIEWS, VIEWS_PER_CLASS * data.classes))
    for folds in range(min(MAX_FOLDS, len(domains)), -1, -1):
        recipe = largest(Recipe(data, tuple(sorted(domains[:folds])), MIN_VIEWS))
        if not asked_for:
            # An estimate from only the easiest domain would look as good as any other.
            recipe = replace(recipe, views=max(recipe.views, worthwhile))
        if recipe.views >= worthwhile or folds <= 1:
            break
    if not data.unlabelled and (taught := largest(replace(recipe, distils=True))).views >= enough:
        return taught
    return recipe


def expected_seconds(recipe: Recipe, machine: Machine) -> float:
    """Of the whole workflow, with the images decoded and the weights downloaded."""
    data, most = recipe.data, recipe.max_scored
    images = sum(data.trainable.values())
    validation = min(most, data.validation or data.validation_share * images)
    own_test = min(most, data.test)
    head = HEAD_CELL * machine.start * min(images, recipe.probe_images) * data.classes
    jobs = []
    for domain in (None, *recipe.held_out):
        views = recipe.steps * recipe.batch_per_domain * len({*data.sources} - {domain})
        tested = min(most, (1 - data.validation_share) * data.sizes[domain]) if domain else own_test
        work = machine.train * views + machine.evaluate * (validation + tested)
        jobs += [machine.start + head + work, machine.start]
        if recipe.distils:
            teacher = TEACHER_COST * (work + machine.evaluate * views)
            jobs += [2 * machine.start + 2 * head + teacher, machine.start + work]
        if data.unlabelled:
            jobs.append(2 * machine.start)
        if data.unlabelled and not domain:
            labelling = LABELLER_COST * machine.evaluate * recipe.unlabelled_images
            jobs.append(2 * machine.start + labelling + work + machine.train * views)
    embedded = _embedded(recipe, recipe.probe_images, most) + validation + own_test
    if data.unlabelled:
        few = recipe.labeller_images
        embedded += LABELLER_COST * (_embedded(recipe, few, few) + min(few, validation))
    embedded *= 1 + TEACHER_COST * recipe.distils
    # When each of the jobs that run at once is next free.
    free = [machine.evaluate * embedded / machine.parallel] * machine.parallel
    for job in sorted(jobs, reverse=True):
        heapq.heapreplace(free, free[0] + job)
    return max(free) + machine.start * (OPENING + CLOSING + INT8_IMAGE * (validation + own_test))


def _embedded(recipe: Recipe, for_head: int, for_score: int) -> float:
    """The images that a frozen network sees for heads and held-out scores. All runs share them."""
    data = recipe.data
    each = for_head / max(1, len(data.sources) - bool(recipe.held_out))
    return sum(
        min((1 - data.validation_share) * size, max(each, for_score * (domain in recipe.held_out)))
        for domain, size in data.sizes.items()
    )


def _in_order_of_holding_out(data: Data) -> list[str]:
    """At random, but one that is only there to be tested on comes first, and a tiny one last."""
    domains = data.domains_to_hold_out
    shuffled = [domains[index] for index in np.random.default_rng(0).permutation(len(domains))]
    return sorted(shuffled, key=lambda domain: (domain in data.sources, data.sizes[domain] < 30))

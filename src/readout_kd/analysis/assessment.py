"""Whether a model can be shipped, in the sentences that the report, card and terminal share."""

import math
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

import numpy as np
from scipy.special import stdtrit

from readout_kd.analysis.choice import (
    Choice,
    choose,
    chooses_by_validation,
    scored_answers,
    students,
)
from readout_kd.analysis.metrics import Answers, against_commonest
from readout_kd.analysis.results import Results, Series
from readout_kd.analysis.scope import Scope
from readout_kd.datasets.builtin import BUILT_IN
from readout_kd.datasets.listing import some_of
from readout_kd.runs.exports import exported_about
from readout_kd.spec.entries import takes_unlabelled
from readout_kd.spec.records import PREDICTIONS, RunRecord

# With the few domains that most people have, a 95% interval would span nearly everything.
NEW_DOMAIN_CONFIDENCE = 0.8
MAX_WEAK_DOMAINS = 2


@dataclass
class Assessment:
    dataset: str
    series: Series
    title: str
    scope: Scope
    answers: Answers
    classes: list[str]
    domains: list[str]
    # None for a model that isn't calibrated.
    temperature: float | None = None
    # Whether the answers are those of other models, trained in the same way.
    is_estimate: bool = False
    # What helped these scores, and what they leave out.
    caveats: list[str] = field(default_factory=list)
    # The export's folder and its description, if there is one of this model.
    export: tuple[Path, dict[str, Any]] | None = None

    @property
    def headline(self) -> str:
        subject = "Expected accuracy" if self.is_estimate else "Accuracy"
        return f"{subject} {self.scope.phrase}: {self.answers.accuracy}."

    @property
    def figures(self) -> list[str]:
        answers = self.answers
        label, always = answers.commonest
        domains = [self.domains[index] for index in answers.by_domain]
        counted = f"These figures are from {answers.images:,} images"
        if self.scope is Scope.NEW_DOMAIN:
            counted += f" of {some_of(domains)}"
        if self.is_estimate:
            counted += (
                ", each scored by a model that never saw its domain. Their intervals cover only "
                "chance in those images, and not the difference that another domain makes"
            )
        return [
            f"Balanced accuracy, in which each class counts equally: {answers.balanced_accuracy}.",
            f"Always answering '{self.classes[label]}', the commonest class, scores "
            f"{always.accuracy.value:.1f}%, or {always.balanced_accuracy.value:.1f}% balanced.",
            f"{counted}.",
            self._spread if self.scope is Scope.NEW_DOMAIN else self.scope.caveat,
        ]

    @property
    def warnings(self) -> list[str]:
        answers, found = self.answers, []
        if words := against_commonest(answers, self.classes):
            found.append(f"This model is {words}.")
        if len(answers.by_domain) > 1:
            weak = [
                (own.accuracy.value - own.commonest[1].accuracy.value, self.domains[index], words)
                for index, own in answers.by_domain.items()
                if len(own.recall) > 1 and (words := against_commonest(own, self.classes))
            ]
            weak.sort()
            found += [f"On {name} it is {words}." for _, name, words in weak[:MAX_WEAK_DOMAINS]]
            if others := [name for _, name, _ in weak[MAX_WEAK_DOMAINS:]]:
                found.append(f"Nor does it clearly beat the commonest class on {some_of(others)}.")
        missed = sorted((*own, c) for c, own in answers.recall.items() if own[0] < 50)
        if missed:
            named = [f"{self.classes[c]} ({recall:.0f}% of {n:,})" for recall, n, c in missed]
            found.append(f"It finds fewer than half of the images of {some_of(named)}.")
        if unscored := [name for c, name in enumerate(self.classes) if c not in answers.recall]:
            found.append(f"No image of {some_of(unscored)} was scored.")
        return found

    @property
    def _spread(self) -> str:
        if not (reach := new_domain_interval(self.answers)):
            return "One domain can't show how much another would differ."
        scores = [own.accuracy.value for own in self.answers.by_domain.values()]
        return (
            f"Those domains scored from {min(scores):.1f}% to {max(scores):.1f}%. On any one new "
            f"domain expect {reach[0]:.0f}% to {reach[1]:.0f}% ({NEW_DOMAIN_CONFIDENCE:.0%} "
            "prediction interval), if it differs no more than they do."
        )


def new_domain_interval(answers: Answers) -> tuple[float, float] | None:
    """For one more domain's accuracy: Student's t on the domains' accuracies."""
    if (count := len(answers.by_domain)) < 2:
        return None
    scores = [own.accuracy for own in answers.by_domain.values()]
    # Domains that happen to agree are still uncertain by their few images.
    least = fmean((score.high - score.low) / 4 for score in scores)
    deviation = max(least, stdev(score.value for score in scores))
    quantile = float(stdtrit(count - 1, (1 + NEW_DOMAIN_CONFIDENCE) / 2))
    mean, reach = answers.accuracy.value, quantile * deviation * math.sqrt(1 + 1 / count)
    return max(0, mean - reach), min(100, mean + reach)


def assessments(results: Results) -> list[Assessment]:
    """Of the best student, for each dataset on which someone may want to use one."""
    found = []
    for dataset in results.datasets.descriptions:
        wanted = results.experiment.final or dataset not in BUILT_IN
        if wanted and (choice := choose(results, dataset, students(results))):
            found.append(assess(results, dataset, choice))
    return [assessment for assessment in found if assessment]


def assess(results: Results, dataset: str, choice: Choice) -> Assessment | None:
    scope, export = results.scope(dataset), None
    if (answers := scored_answers(results, choice.scored, dataset)) is None:
        return None
    if final := results.run(choice.series, results.plan.final_fold(dataset)):
        folder = results.plan.export_folder(final.settings)
        if about := exported_about(folder, final):
            export = folder, about
            if about.get("int8") and scope is not Scope.NEW_DOMAIN:
                answers = Answers.from_predictions([np.load(folder / PREDICTIONS)], scope.split)
    found = _assessment(results, dataset, choice.series, scope, answers)
    found.temperature, found.export = choice.temperature, export
    found.is_estimate, found.caveats = scope is Scope.NEW_DOMAIN, _caveats(results, dataset, choice)
    return found


def assess_fold(results: Results, series: Series, run: RunRecord) -> Assessment | None:
    """Of one model, on its own held-out domain. Nothing is fitted to that."""
    if (saved := results.predictions(run)) is None:
        return None
    answers = Answers.from_predictions([saved], "test")
    return _assessment(results, run.settings.fold.dataset, series, Scope.NEW_DOMAIN, answers)


def _assessment(
    results: Results, dataset: str, series: Series, scope: Scope, answers: Answers
) -> Assessment:
    classes = results.datasets.descriptions[dataset]["classes"]
    domains = results.datasets.domains[dataset]
    return Assessment(dataset, series, results.title(series), scope, answers, classes, domains)


def _caveats(results: Results, dataset: str, choice: Choice) -> list[str]:
    caveats = []
    on_these = not chooses_by_validation(results, dataset)
    if choice.among > 1 and (on_these or results.scope(dataset) is Scope.VALIDATION):
        caveats.append(
            f"The model was chosen from {choice.among} candidates by scores on these very images, "
            "so the figures had a little help from them."
        )
    elif choice.among > 1:
        caveats.append(f"The model was chosen from {choice.among} candidates by validation.")
    if choice.scored != choice.series:
        caveats.append(
            "The model also learnt from unlabelled images. The figures are those of "
            f"'{results.title(choice.scored)}', which had none, so they leave out that effect."
        )
    elif takes_unlabelled(results.method(choice.series)):
        caveats.append("These scores had help from unlabelled images.")
    elif choice.among > 1 and any(takes_unlabelled(results.method(s)) for s in students(results)):
        caveats.append(
            "The unlabelled images weren't used: the teacher that labels them was clearly worse "
            "than this model, or no better than chance."
        )
    return caveats

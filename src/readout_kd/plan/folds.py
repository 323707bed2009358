"""Which of a dataset's domains are trained on, and which are held out in turn."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from readout_kd.batches.splits import SplitCounts
from readout_kd.config.datasets import Dataset
from readout_kd.config.experiment import Experiment
from readout_kd.errors import UserError
from readout_kd.spec.settings import Fold
from readout_kd.util.names import find_name, suggest

# What a fold's score was measured on: a domain that it never saw, the dataset's own test split of
# the domains that it trained on, or only the validation images that chose its checkpoint.
ScoreKind = Literal["new_domain", "test_split", "validation"]


@dataclass(frozen=True)
class DatasetFolds:
    dataset: str
    held_out: list[str]
    # None where every domain may be trained on.
    sources: tuple[str, ...] | None
    # Whether any source domain has one.
    has_test_split: bool
    validation_share: float

    def fold(self, held_out: str | None, seed: int) -> Fold:
        sources = self.sources and tuple(name for name in self.sources if name != held_out)
        return Fold(self.dataset, held_out, seed, sources, self.validation_share)


def plan_folds(
    experiment: Experiment, domains: Mapping[str, list[str]], splits: Mapping[str, SplitCounts]
) -> dict[str, DatasetFolds]:
    everywhere = [domain for own in domains.values() for domain in own]
    for name in experiment.held_out or []:
        if len(domains) == len(experiment.datasets) and not find_name(name, everywhere):
            advice = suggest(name, everywhere)
            if len(everywhere) == len(domains):
                advice = "There is only one domain, so none can be held out. Remove `held_out`."
            raise UserError(f"held_out: there is no domain '{name}'. {advice}")
    entries = {entry.name: entry for entry in experiment.datasets}
    return {
        dataset: _folds(entries[dataset], own, splits.get(dataset, {}), experiment.held_out)
        for dataset, own in domains.items()
    }


def _folds(
    entry: Dataset, domains: list[str], splits: SplitCounts, wanted: list[str] | None
) -> DatasetFolds:
    dataset, chosen = entry.name, entry.sources
    sources = [domain for domain in domains if not splits or splits[domain].get("train")]
    for name in chosen or []:
        if not find_name(name, sources):
            raise UserError(
                f"sources: '{dataset}' has no domain '{name}' with images to train on. "
                + suggest(name, sources)
            )
    if chosen:
        sources = [domain for domain in sources if find_name(domain, chosen)]
    always_trained_on = sources if chosen or len(sources) == 1 else []
    held_out = [domain for domain in domains if domain not in always_trained_on]
    if wanted is not None:
        for domain in always_trained_on:
            if find_name(domain, wanted):
                raise UserError(
                    f"held_out: '{dataset}' trains on '{domain}', so it can't be held out."
                )
        if held_out and not any(find_name(domain, wanted) for domain in held_out):
            raise UserError(
                f"held_out: it names no domain of '{dataset}' ({', '.join(held_out)}). "
                "Add one, or remove the dataset."
            )
        held_out = [domain for domain in held_out if find_name(domain, wanted)]
    tested = any(splits.get(domain, {}).get("test") for domain in sources)
    limited = None if sources == domains else tuple(sources)
    return DatasetFolds(dataset, held_out, limited, tested, entry.validation_share)

"""The domains that a saved model has learnt from, itself or through the models before it."""

import json
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NotRequired, TypedDict

from readout_kd.errors import UserError
from readout_kd.spec.entries import entry_of
from readout_kd.spec.model_files import saved_about, weights_file
from readout_kd.spec.records import MODEL, RECORD
from readout_kd.spec.settings import RunSpec
from readout_kd.util.files import file_digest
from readout_kd.util.names import find_name


class TrainedOn(TypedDict):
    dataset: str
    domains: NotRequired[list[str]]
    # In place of `domains`, for a model of release 0.1, whose record names only the one held out.
    all_but: NotRequired[str | None]


def lineage(spec: RunSpec, sources: list[str], teacher: RunSpec | None = None) -> list[TrainedOn]:
    """What a run's model records: its source domains, and those behind its start and teacher."""
    found: list[TrainedOn] = [{"dataset": spec.fold.dataset, "domains": sources}]
    for run in [spec, teacher] if teacher and entry_of(spec.method).distils else [spec]:
        if file := weights_file(run.weights):
            found += [entry for entry in read_lineage(file) if entry not in found]
    return found


def refuse_leaks(runs: Iterable[RunSpec], domains: Mapping[str, list[str]]) -> None:
    """No run may start from weights that have learnt from its held-out domain."""
    lineages: dict[Path, list[TrainedOn]] = {}
    for role, weights, dataset, held_out in dict.fromkeys(
        (run.role, run.weights, run.fold.dataset, run.fold.held_out) for run in runs
    ):
        if held_out is None or (file := weights_file(weights)) is None:
            continue
        if file not in lineages:
            lineages[file] = read_lineage(file)
        seen = {d: e for e in lineages[file] for d in _learnt(e, dataset, domains[dataset])}
        if held_out not in seen:
            continue
        unseen = [domain for domain in domains[dataset] if domain not in seen]
        remedy = f", or hold out only {', '.join(unseen)}" if unseen else ""
        if not find_name(other := seen[held_out]["dataset"], [dataset]):
            remedy += f". If '{other}' had other images, give these domains other names"
        raise UserError(
            f"The {role}'s weights, {file}, have learnt from '{held_out}' of '{other}', so "
            f"'{held_out}' of '{dataset}' can't be held out. Use other weights{remedy}."
        )


def _learnt(entry: TrainedOn, dataset: str, domains: list[str]) -> list[str]:
    same_name = find_name(entry["dataset"], [dataset])
    if "domains" not in entry:
        spared = find_name(entry["all_but"] or "", domains)
        return [domain for domain in domains if domain != spared] if same_name else []
    shared = [domain for domain in domains if find_name(domain, entry["domains"])]
    # A dataset is easily renamed with its folder, but one name such as `photo` proves little.
    return shared if same_name or len(shared) >= 2 else []


def read_lineage(path: Path) -> list[TrainedOn]:
    """Empty for a file that readout-kd didn't save."""
    if (about := saved_about(path)) is None:
        return []
    return list(about["trained_on"] if "trained_on" in about else _from_records(path))


def _from_records(path: Path) -> Iterator[TrainedOn]:
    """Release 0.1 left this out of its models, but its runs' records tell."""
    path = path.absolute()
    experiment = next((folder for folder in path.parents if folder.parent.name == "results"), None)
    places = [path.with_name(RECORD)]
    if experiment:
        places += experiment.glob(f"students/*/*/*/*/{RECORD}")
        places += experiment.glob(f"teachers/*/*/*/*/*/{RECORD}")
    if (record := _record_of(file_digest(path), places)) is None:
        raise _untraceable(path, f"Put the {RECORD} of its run beside it.")
    fold = record["settings"]["fold"]
    yield {"dataset": fold["dataset"], "all_but": fold["held_out"]}
    teacher = _record_of(record["inputs"].get("teacher", ""), places)
    for run in filter(None, [record, teacher]):
        if start := weights_file(run["settings"]["weights"]):
            start = experiment.parents[1] / start if experiment else start
            if not start.is_file() or file_digest(start) != run["inputs"].get("weights"):
                raise _untraceable(path, f"It grew from {start}, which has gone or changed.")
            yield from read_lineage(start)


def _record_of(model_digest: str, places: list[Path]) -> dict[str, Any] | None:
    """Read as plain JSON, since the run's method may be a file that has gone."""
    for place in places:
        try:
            record: dict[str, Any] = json.loads(place.read_bytes())
            if record["files"][MODEL] == model_digest:
                return record
        except OSError, ValueError, KeyError, TypeError:
            continue
    return None


def _untraceable(path: Path, reason: str) -> UserError:
    return UserError(
        f"{path} doesn't record the domains that it has learnt from, so it may have seen a "
        f"held-out one. {reason} If you know that it hasn't, use a copy without its metadata:\n"
        "  from safetensors.torch import load_file, save_file\n"
        f"  save_file(load_file({str(path)!r}), 'copy.safetensors')"
    )

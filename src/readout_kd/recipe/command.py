"""What `readout-kd fit` does, in order, and what it prints."""

import json
import shlex
from dataclasses import asdict, dataclass, field, replace
from importlib.util import find_spec
from pathlib import Path
from time import monotonic
from typing import Any

from tqdm import tqdm

from readout_kd.batches.store import DESCRIPTION, read_description
from readout_kd.config.datasets import name_of
from readout_kd.config.experiment import Experiment, read_experiment
from readout_kd.config.files import read_settings
from readout_kd.config.model_check import check_models
from readout_kd.datasets.builtin import BUILT_IN
from readout_kd.datasets.findings import data_summary
from readout_kd.datasets.image_files import find_images
from readout_kd.datasets.unlabelled import read_unlabelled
from readout_kd.errors import UserError
from readout_kd.plan import costs
from readout_kd.plan.datasets import DatasetStatus
from readout_kd.plan.jobs import Jobs
from readout_kd.plan.products import REPORT, SUMMARY, exports_wanted
from readout_kd.recipe.budget import default_minutes, expected_seconds, plan_recipe
from readout_kd.recipe.folder import CONFIG_FILE, Memory, working_in
from readout_kd.recipe.machine import measure_machine
from readout_kd.recipe.settings import AUGMENT, IMAGE_SIZE, Data
from readout_kd.recipe.workflow import run_workflow
from readout_kd.runs.exports import CARD, OPTIONAL_FILES, copy_export
from readout_kd.spec.clip_models import NEEDS_EXTRA
from readout_kd.spec.entries import takes_unlabelled
from readout_kd.spec.model_files import CONFIG, FIT_EXPORT, KEY, ONNX
from readout_kd.util.files import digest, place_file
from readout_kd.util.names import find_name, printable
from readout_kd.util.provenance import usable_cores
from readout_kd.util.shell import require_which

MAX_DATA_LINES = 12
MAX_MINUTES = 7 * 24 * 60


@dataclass(frozen=True)
class Request:
    data: Path
    unlabelled: Path | None = None
    minutes: float | None = None
    seed: int = 0
    # The keys of a dataset's entry that say how to read it.
    reading: dict[str, Any] = field(default_factory=dict)


def default_folder(data: Path) -> Path:
    return Path(f"{name_of(data)}-fit")


def fit(request: Request, out: Path | None = None, cores: int | None = None) -> None:
    began, out = monotonic(), out or default_folder(request.data)
    _check(request, cores)
    cores = cores or usable_cores()
    unlabelled = request.unlabelled and request.unlabelled.resolve()
    request = replace(request, data=request.data.resolve(), unlabelled=unlabelled)
    # A mistake in the layout is named before any folder is made.
    dataset = DatasetStatus(experiment := _only_data(request), experiment.datasets[0])
    if not out.exists():
        _ = dataset.source.listing
    with working_in(out):
        memory, data = Memory(), _read_data(request, dataset, cores)
        key = digest([request.minutes, request.seed, asdict(data)])
        if not memory.plan(key):
            memory.add(key, *_plan(request, data, cores, monotonic() - began))
        if kept := memory.use(key):
            _say(f"The data or options have changed. Your edited config is now {out / kept}.")
        elif memory.is_edited:
            _say(f"Using your edits to {out / CONFIG_FILE}.")
        jobs = Jobs(read_experiment(read_settings([CONFIG_FILE])))
        export, left = _only_export(jobs), _costs_left(jobs)
        seconds = sum(left.values()) * (memory.plan(key) or {})["pace"]
        _say(_intention(jobs, seconds) if left else "Every run is done already.")
        if left and request.minutes and seconds + monotonic() - began > 75 * request.minutes:
            _say(f"That is over --minutes {request.minutes:g}, but the least that this data takes.")
        run_workflow(CONFIG_FILE, cores, left)
        _hand_over(jobs, export)
        _say("", (jobs.root / SUMMARY).read_text(encoding="utf-8"))
        _say(*_ending(export, out, monotonic() - began))


def _check(request: Request, cores: int | None) -> None:
    if not request.data.exists():
        raise UserError(f"There is no folder or file {request.data.absolute()}.")
    if request.minutes is not None and not 0 < request.minutes <= MAX_MINUTES:
        raise UserError(f"--minutes must be above 0 and at most {MAX_MINUTES:,}.")
    if cores is not None and cores < 1:
        raise UserError("--cores must be 1 or more.")
    if folder := request.unlabelled:
        if not folder.is_dir() or not any(find_images([folder])):
            raise UserError(f"--unlabelled: {folder.absolute()} is not a folder with images.")
        if not (find_spec("open_clip") and find_spec("transformers")):
            raise UserError(f"--unlabelled {NEEDS_EXTRA}")
    require_which()


def _entry(request: Request) -> dict[str, Any]:
    name = name_of(request.data) or "images"
    # Under a benchmark's name, it would have to be a complete copy.
    name = f"my {name}" if find_name(name, BUILT_IN) else name
    return {"name": name, "path": str(request.data), **request.reading}


def _only_data(request: Request) -> Experiment:
    """As much of the config as decoding needs, since the rest depends on what it finds."""
    config = {"name": "fit", "image_size": IMAGE_SIZE, "train": {"augment": AUGMENT}}
    own = {"datasets": [_entry(request)], "seeds": [request.seed], "methods": ["erm"]}
    return read_experiment(config | own)


def _read_data(request: Request, dataset: DatasetStatus, cores: int) -> Data:
    if not dataset.is_decoded:
        _say(f"Reading {dataset.size[0]:,} images.")
        dataset.prepare(cores)
    description = read_description(dataset.store / DESCRIPTION)
    lines = data_summary(description)
    _say(*lines[:MAX_DATA_LINES], *["  The report has more."] * (len(lines) > MAX_DATA_LINES))
    sizes = {domain: sum(own.values()) for domain, own in description["counts"].items()}
    splits = description["splits"]
    return Data(
        _entry(request),
        {domain: splits[domain]["train"] for domain in sizes} if splits else sizes,
        sizes,
        len(description["classes"]),
        validation=sum(own["validation"] for own in splits.values()),
        test=sum(own["test"] for own in splits.values() if own["train"]),
        unlabelled=str(request.unlabelled) if request.unlabelled else None,
        unlabelled_images=len([*find_images([request.unlabelled])]) if request.unlabelled else 0,
    )


def _plan(request: Request, data: Data, cores: int, spent: float) -> tuple[dict[str, Any], float]:
    """The config, and the seconds that a unit of its jobs' cost is expected to take."""
    began, machine = monotonic(), measure_machine(data, cores)
    budget = 60 * request.minutes - spent if request.minutes else 60 * default_minutes(data)
    budget -= monotonic() - began
    recipe = plan_recipe(data, machine, budget, asked_for=request.minutes is not None)
    config = recipe.config(request.seed, machine.threads)
    everything = Jobs(read_experiment(config), forced=lambda rule, _: rule.startswith("train_"))
    return config, expected_seconds(recipe, machine) / sum(_costs_left(everything).values())


def _only_export(jobs: Jobs) -> Path:
    if not jobs.experiment.final or len(folders := exports_wanted(jobs)) != 1:
        raise UserError(
            f"`fit` makes one model, so {CONFIG_FILE} needs one dataset and `final: best`."
        )
    for spec in jobs.plan.runs:
        if takes_unlabelled(spec.method) and jobs.record(spec) in jobs.for_runs:
            read_unlabelled(spec.options, 8)  # A damaged image is named before any training.
    return folders[0]


def _costs_left(jobs: Jobs) -> dict[str, float]:
    sizes, left = check_models(jobs.experiment), {}
    for output, job in jobs.for_runs.items():
        if job.work:
            log = output.parent if job.work.kind == "train" else output.with_suffix("")
            pace = costs.projected_pace(job.work, sizes, gpu=False)
            left[log.relative_to(jobs.root).as_posix()] = costs.seconds(job.work, pace)
    return left


def _intention(jobs: Jobs, seconds: float) -> str:
    (held_out,) = jobs.plan.held_out.values()
    (dataset,) = jobs.datasets.values()
    folds = f"Holding out {len(held_out)} of {len(dataset.domains)} domains in turn, and training"
    minutes = max(1, round(seconds / 30)) / 2
    return f"{folds if held_out else 'Training'} the final model. Expect about {minutes:g} min."


def _hand_over(jobs: Jobs, export: Path) -> None:
    for name in OPTIONAL_FILES:
        Path(FIT_EXPORT, name).unlink(missing_ok=True)
    copy_export(export, Path(FIT_EXPORT))
    place_file(export / CARD, Path(FIT_EXPORT, CARD), link=False)
    place_file(jobs.root / REPORT, Path(REPORT), link=False)


def _ending(export: Path, out: Path, seconds: float) -> list[str]:
    about = json.loads((export / CONFIG).read_bytes())[KEY]
    kind = "int8" if about.get("int8") else "float"
    folder = shlex.quote(str(out))
    return [
        f"Done in {tqdm.format_interval(seconds)}.",
        f"  Model:  {out / FIT_EXPORT / ONNX} ({kind}, {about['onnx_mb']:.0f} MB, "
        f"{about['latency_ms']:.0f} ms an image on one thread)",
        f"  Report: {out / REPORT}",
        f"  Config: {out / CONFIG_FILE}",
        f"Next: readout-kd predict {folder} IMAGES",
        f"  or: readout-kd evaluate {folder} LABELLED_IMAGES",
    ]


def _say(*lines: str) -> None:
    print(*map(printable, lines), sep="\n", flush=True)

"""The checks that train, and the estimate that comes from them."""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from readout_kd.doctor.estimate import Estimate
from readout_kd.doctor.paces import Paces
from readout_kd.doctor.paths import SOURCES, PathCheck, check_spec, path_name, paths_up_to
from readout_kd.errors import UserError
from readout_kd.plan import costs
from readout_kd.plan.work import Work
from readout_kd.runtime import Runtime
from readout_kd.spec.model_sizes import SHIPPED
from readout_kd.spec.paths import RESOURCES, RESULTS
from readout_kd.util.gpus import ask_torch

# Triton, which the compiler needs, starts at Volta.
MIN_CAPABILITY_TO_COMPILE = 70
INSTALL_COMPILER = "Install gcc and Python's headers (on Debian, `gcc` and `python3-dev`)."
REPORT_IT = "Try the newest torch, and report this output if that doesn't help."


def examine(estimate: Estimate | None, threads: int, deadline: float) -> list[str]:
    """Prints what it measures, and returns the problems, each with its remedy."""
    torch.set_num_threads(threads)
    spec = check_spec(Runtime.plain().on_gpu)
    fastest = Runtime.detect(spec)
    work = Work("train", 0, 0, spec.image_size, spec, SOURCES)
    print(
        f"\nTraining {spec.model} on {costs.batch_images(work)} images of {spec.image_size} px, "
        f"on {fastest.describe()['hardware']} with {threads} thread(s), beside plain PyTorch:"
    )
    with TemporaryDirectory() as scratch:
        problems, step_seconds = _check_paths(PathCheck(spec, Path(scratch)), fastest)
        if estimate and step_seconds:
            projected = costs.projected_pace(work, SHIPPED, fastest.on_gpu, threads).train
            slowdowns = [step_seconds / costs.batch_images(work) / projected]
            if not fastest.on_gpu and (too_large := list(_memory_problems(estimate))):
                problems, deadline = problems + too_large, 0  # Timing them might fill the memory.
            paces = Paces(
                estimate.sizes, fastest.on_gpu, threads, Path(scratch), deadline, slowdowns
            )
            try:
                _print_time(estimate, paces)
            except UserError as problem:
                problems.append(str(problem))
            problems += _check_disk(estimate)
    return problems


def _check_paths(check: PathCheck, fastest: Runtime) -> tuple[list[str], float | None]:
    """The problems, and the step time of the last path that ran."""
    problems, step_seconds = [], None
    if fastest.on_gpu and not fastest.compiled:
        capability = min(gpu["capability"] for gpu in ask_torch().devices)
        if capability >= MIN_CAPABILITY_TO_COMPILE:
            problems.append(f"Steps can't be compiled, so training is slower. {INSTALL_COMPILER}")
    print(f"  {'Path':<28}{'Step':>10}{'Peak memory':>13}{'Loss error':>12}{'Update error':>14}")
    for runtime in paths_up_to(fastest):
        name = path_name(runtime)
        try:
            outcome = check(runtime)
        except Exception as error:
            print(f"  {name:<28}{'failed':>10}", flush=True)
            problems.append(_failure(runtime, error))
            torch.compiler.reset()
            continue
        step_seconds = outcome.step_seconds
        print(
            f"  {name:<28}{1000 * step_seconds:>7,.1f} ms{_bytes(outcome.peak_bytes):>13}"
            f"{outcome.loss_error:>12.2%}{outcome.update_error:>14.1%}",
            flush=True,
        )
        if not outcome.agrees:
            remedy = f"Set `train: {{precision: fp32}}` for now. {REPORT_IT}"
            plain = runtime.bf16 and not (runtime.compiled or runtime.captured)
            problems.append(
                f"Training ({name}) differs from plain PyTorch's, so its results can't be "
                f"trusted. {remedy if plain else REPORT_IT}"
            )
    return problems, step_seconds


def _failure(runtime: Runtime, error: Exception) -> str:
    reason = str(error).strip().partition("\n")[0][:300]
    if isinstance(error, torch.OutOfMemoryError):
        remedy = "Stop what else is using the GPU, or choose another with CUDA_VISIBLE_DEVICES."
    elif runtime.compiled:
        remedy = f"Jobs will go on more slowly without it. {INSTALL_COMPILER}"
    else:
        remedy = REPORT_IT
    return f"Training ({path_name(runtime)}) failed with {type(error).__name__}: {reason}\n{remedy}"


def _memory_problems(estimate: Estimate) -> Iterator[str]:
    installed = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    needs = {work: costs.memory_mb(work, estimate.sizes, gpu=False) for work in estimate.runs}
    if not needs:
        return
    largest = max(needs, key=needs.__getitem__)
    # A request is generous, and bf16 halves the activations.
    least = (needs[largest] - costs.BASE_MB) * 1e6 / 2
    if least * estimate.parallel > installed:
        yield (
            f"Training {costs.run_of(largest).model} needs at least {_bytes(least)} of memory, "
            f"{estimate.parallel} job(s) would run at once, and there are {_bytes(installed)}. "
            "Use a GPU, fewer `--cores`, or a lower `train.batch_per_domain` or `image_size`."
        )


def _print_time(estimate: Estimate, timer: Paces) -> None:
    print(f"\n{estimate.experiment.name} has {len(estimate.runs):,} training runs left to do.")
    paces, untimed = timer.of(estimate.model_jobs)
    for (model, size), seconds in estimate.step_seconds(paces).items():
        source = "scaled from what was timed" if model in untimed else "timed"
        print(f"  A step of {model} at {size} px: {1000 * seconds:,.1f} ms ({source})")
    print(
        f"Time: about {_duration(estimate.wall_seconds(paces))}, with {estimate.parallel} job(s) "
        f"at once. The jobs add up to {_duration(estimate.job_seconds(paces))}."
    )


def _check_disk(estimate: Estimate) -> Iterator[str]:
    disk = estimate.disk()
    print(
        f"Disk: about {_bytes(disk.results)} more in results/ and {_bytes(disk.resources)} in "
        f"resources/, and up to {_bytes(disk.temporary)} while it runs."
    )
    # Either may be a link to another disk.
    needs = {RESULTS: disk.results + disk.temporary, RESOURCES: disk.resources}
    places = {folder: folder if folder.exists() else folder.parent for folder in needs}
    if len({place.stat().st_dev for place in places.values()}) == 1:
        needs = {RESULTS: sum(disk)}
    for folder, need in needs.items():
        if need > (free := shutil.disk_usage(places[folder]).free):
            yield (
                f"The disk of {folder.absolute()} needs {_bytes(need)} and has {_bytes(free)} "
                "free. Free some space, run in another folder, or set "
                "`resources: {keep_unselected: false}`."
            )


def _bytes(count: float) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:.0f} MB"


def _duration(seconds: float) -> str:
    return f"{seconds / 3600:,.1f} hours" if seconds >= 5400 else f"{seconds / 60:.1f} minutes"

"""Running the workflow behind one progress bar, with its own output in a log."""

import os
import re
import shutil
import signal
import subprocess
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from time import monotonic
from typing import Any

from tqdm import tqdm

from readout_kd.errors import UserError
from readout_kd.util.shell import snakemake_command

LOG = Path("fit.log")
# The bar's share for the export and the report.
CLOSING = 0.1
LINES_WITHOUT_A_TERMINAL = 4
SECONDS_TO_STOP = 10
MAX_ERROR_LINES = 15
_JOB_LINE = re.compile(r"\[(.+?)\] (?:(?:Training|Teacher outputs): +(\d+)%|Validation |Stored )")
_FIRST_ERROR = re.compile(
    r"^(?:Failed|Error): (.*?)(?=^(?:Failed: |Complete log|WorkflowError)|\Z)", re.M | re.S
)


def run_workflow(config: Path, cores: int, costs: dict[str, float]) -> None:
    """`costs` has the size of each training job that is left, by the name of its log."""
    command = [*snakemake_command(), "--cores", str(cores), "--configfile", str(config)]
    with LOG.open("w", buffering=1, encoding="utf-8") as log, _running(command) as workflow:
        assert workflow.stdout is not None
        lines = (line for line in workflow.stdout if log.write(line))
        _show(_shares_done(lines, costs) if costs else (0 for _ in lines), bool(costs))
        if workflow.wait():
            raise UserError(_failure())


def _shares_done(lines: Iterable[str], costs: dict[str, float]) -> Iterator[float]:
    done = dict.fromkeys(costs, 0.0)
    for line in lines:
        if (found := _JOB_LINE.match(line)) and found[1] in costs:
            done[found[1]] = costs[found[1]] * int(found[2] or 100) / 100
        yield (1 - CLOSING) * sum(done.values()) / sum(costs.values())


def _show(shares: Iterable[float], wanted: bool) -> None:
    layout, began, printed = "{percentage:3.0f}% |{bar}| {elapsed}", monotonic(), 0
    hidden = not (wanted and sys.stdout.isatty())
    # tqdm would draw nothing on a terminal that gives its size as zero, as a container's may.
    columns, rows = shutil.get_terminal_size()
    style: dict[str, Any] = {"bar_format": layout, "ncols": columns - 1, "nrows": rows}
    with tqdm(total=1, file=sys.stdout, leave=False, disable=hidden, **style) as bar:
        for share in shares:
            bar.update(share - bar.n)
            if hidden and int(share * LINES_WITHOUT_A_TERMINAL) > printed:
                printed = int(share * LINES_WITHOUT_A_TERMINAL)
                print(
                    f"  {share:.0%} after {tqdm.format_interval(monotonic() - began)}", flush=True
                )


@contextmanager
def _running(command: list[str]) -> Iterator[subprocess.Popen[str]]:
    """In a group of its own, so that its jobs can be ended with it, however this command ends."""
    workflow = subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
        process_group=0,
    )
    try:
        yield workflow
    finally:
        if workflow.poll() is None:
            with suppress(subprocess.TimeoutExpired, KeyboardInterrupt):
                os.killpg(workflow.pid, signal.SIGINT)
                workflow.communicate(timeout=SECONDS_TO_STOP)
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(workflow.pid, signal.SIGKILL)


def _failure() -> str:
    text = LOG.read_text(encoding="utf-8")
    found = _FIRST_ERROR.search(text)
    lines = found[1].splitlines() if found else text.splitlines()[-MAX_ERROR_LINES:]
    ending = f"The whole log is in {LOG.absolute()}. Finished runs are kept."
    return "\n".join([*lines[:MAX_ERROR_LINES], ending])

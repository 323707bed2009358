"""One run of Snakemake: what it has to do, and what happens as it starts and ends."""

import json
import shlex
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from readout_kd.config.experiment import Experiment
from readout_kd.errors import UserError
from readout_kd.plan import products
from readout_kd.plan.arrange import arrange
from readout_kd.plan.jobs import Job, Jobs
from readout_kd.runs import live
from readout_kd.runs.exports import CARD
from readout_kd.runs.prune import find_unused, superseded_summary
from readout_kd.util.files import write_json
from readout_kd.util.names import printable
from readout_kd.util.progress import HOW_TO_GO_ON


class Invocation:
    """It plans only as far as its targets reach, so `figures` needs no dataset."""

    def __init__(self, experiment: Experiment, forced: Callable[[str, Path], bool]) -> None:
        self.jobs = Jobs(experiment, forced)
        self._stages: dict[str, dict[Path, Job]] = {}
        self._arguments_file = self.jobs.root / live.JOBS / "arguments.json"
        self._started = self._succeeded = self._interrupted = False

    def stage(self, name: str) -> dict[Path, Job]:
        """The jobs still to do, by their outputs."""
        if name not in self._stages:
            self._stages[name] = {
                "data": lambda: self.jobs.for_data,
                "runs": lambda: self.jobs.for_runs,
                "report": lambda: products.report_jobs(self.jobs),
                "exports": lambda: products.export_jobs(self.jobs),
            }[name]()
        return self._stages[name]

    def start(self) -> None:
        """Called once there is something to do. A dry run never gets here."""
        if not self._stages:
            return
        self._started = True
        if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            with suppress(ValueError):  # Only the main thread may.
                signal.signal(signal.SIGINT, self._interrupt)
        self._lock = live.claim(self.jobs.root)
        if self._concerns_runs and (restored := arrange(self.jobs.status)):
            print(f"Runs that came back from the store: {restored:,}.", file=sys.stderr)
        planned = (item for stage in self._stages.values() for item in stage.items())
        write_json(self._arguments_file, {str(path): job.arguments for path, job in planned})

    def finish(self) -> None:
        if self._concerns_runs:
            live.forget_wanted(self.jobs.root)
            if (unused := find_unused()).runs:
                print(superseded_summary(unused), "`readout-kd prune` lists them.", file=sys.stderr)
        self._succeeded = True

    def say_last_words(self) -> None:
        """At exit, so that they come after Snakemake's own, even if it had nothing to do."""
        if self._interrupted:
            print(f"\n{HOW_TO_GO_ON}", file=sys.stderr)
        elif "report" in self._stages and (self._succeeded or self._had_nothing_to_do):
            print(printable("\n".join(["", *self._summary()])), file=sys.stderr)

    @property
    def _had_nothing_to_do(self) -> bool:
        return not (self._started or self._stages["report"])

    def _interrupt(self, *_: object) -> None:
        self._interrupted = True
        raise KeyboardInterrupt

    def _summary(self) -> Iterator[str]:
        if not (summary := (root := self.jobs.root) / products.SUMMARY).exists():
            return
        yield summary.read_text(encoding="utf-8")
        yield f"Report: {root / products.REPORT}"
        if self.jobs.experiment.final:
            folders = [f for f in products.exports_wanted(self.jobs) if (f / CARD).exists()]
            yield from (f"Model:  {folder}" for folder in folders)
            if folders:
                yield f"Next: readout-kd predict {shlex.quote(str(folders[0]))} IMAGES"

    def planned_arguments(self, output: str) -> dict[str, Any]:
        """For a job on a cluster's node, which doesn't plan again or look at the dataset."""
        if output not in self._planned:
            raise UserError(f"{output} is no longer planned: a later command has taken over.")
        return self._planned[output]

    @cached_property
    def _planned(self) -> dict[str, dict[str, Any]]:
        return dict(json.loads(self._arguments_file.read_bytes()))

    @property
    def _concerns_runs(self) -> bool:
        return bool(self._stages.keys() - {"data"})

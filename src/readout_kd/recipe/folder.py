"""The folder that `fit` writes: its config, and what it remembers so as to repeat a command."""

from collections.abc import Iterator
from contextlib import chdir, contextmanager
from itertools import count
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock, Timeout

from readout_kd.errors import UserError
from readout_kd.plan.products import REPORT
from readout_kd.recipe.workflow import LOG
from readout_kd.spec.model_files import FIT_EXPORT
from readout_kd.util.files import read_versioned, write_json, write_text

CONFIG_FILE = Path("config.yaml")
MEMORY, FORMAT = Path(".fit.json"), 1
HEADER = """# Written by `readout-kd fit`. You may edit it, and then give the same command again.
# It is an ordinary config, so in this folder you can also run:
#   readout-kd run --cores all --configfile config.yaml
"""


@contextmanager
def working_in(out: Path) -> Iterator[None]:
    if not (out / MEMORY).exists():
        for name in (CONFIG_FILE, REPORT, FIT_EXPORT, LOG):
            if (out / name).exists():
                raise UserError(f"`fit` would replace {out / name}. Choose another --out.")
    try:
        out.mkdir(parents=True, exist_ok=True)
        lock = FileLock(out / ".fit.lock").acquire(blocking=False)
    except Timeout:
        raise UserError(f"Another `fit` is still working in {out}.") from None
    except OSError as error:
        raise UserError(f"{out} can't be written to: {error.strerror}.") from error
    with lock, chdir(out):
        yield


class Memory:
    """A machine is never timed the same twice, so a request keeps its first config."""

    def __init__(self) -> None:
        empty: dict[str, Any] = {"format": FORMAT, "request": None, "plans": {}}
        self.stored = read_versioned(MEMORY, FORMAT, empty) if MEMORY.exists() else empty
        write_json(MEMORY, self.stored)

    def plan(self, request: str) -> dict[str, Any] | None:
        """Its `config` as text, and the `pace` that turns the cost of jobs into seconds."""
        plans: dict[str, dict[str, Any]] = self.stored["plans"]
        return plans.get(request)

    def add(self, request: str, config: dict[str, Any], pace: float) -> None:
        text = yaml.safe_dump(config, sort_keys=False, allow_unicode=True, default_flow_style=None)
        self.stored["plans"][request] = {"config": HEADER + text, "pace": pace}

    def use(self, request: str) -> Path | None:
        """Puts its config in place. Returns where an edited config of another request went."""
        kept, plans = None, self.stored["plans"]
        if request != self.stored["request"] or not CONFIG_FILE.exists():
            if self.is_edited:
                names = (Path(f"config.edited-{number}.yaml") for number in count(1))
                kept = CONFIG_FILE.rename(next(name for name in names if not name.exists()))
            write_text(CONFIG_FILE, plans[request]["config"])
        write_json(MEMORY, self.stored | {"request": request})
        return kept

    @property
    def is_edited(self) -> bool:
        written = [plan["config"].encode() for plan in self.stored["plans"].values()]
        return CONFIG_FILE.exists() and CONFIG_FILE.read_bytes() not in written

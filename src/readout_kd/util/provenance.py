"""What a result was computed with."""

import os
import platform
import re
import subprocess
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

from readout_kd import __version__


def software(*libraries: str) -> dict[str, Any]:
    versions = {"python": platform.python_version(), "readout-kd": __version__}
    return {"commit": _commit(), "versions": versions | {name: version(name) for name in libraries}}


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def processor() -> str:
    with suppress(OSError):
        if named := re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text()):
            return named[1]
    return f"{platform.machine()} CPU"


def _commit() -> str | None:
    """Of the checkout that the package runs from. An installed wheel has none."""
    checkout = Path(__file__).parents[3]
    if (checkout / ".git").exists():
        with suppress(OSError, subprocess.CalledProcessError):
            command = ["git", "describe", "--always", "--dirty", "--abbrev=12"]
            run = subprocess.run(command, cwd=checkout, capture_output=True, text=True, check=True)
            return run.stdout.strip()
    return None

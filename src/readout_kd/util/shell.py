"""How Snakemake is started, and what it takes for granted about the machine's shell."""

import os
import shlex
import shutil
import sys
from pathlib import Path

from readout_kd.errors import UserError

# A wheel carries the workflow inside the package. An editable install uses its checkout's.
_PACKAGED = Path(__file__).parents[1] / "pipeline"
WORKFLOW = _PACKAGED if _PACKAGED.is_dir() else Path(__file__).parents[3]


def snakemake_command() -> list[str]:
    return [sys.executable, "-m", "snakemake", "--snakefile", str(WORKFLOW / "Snakefile")]


def make_python_safe_to_paste() -> None:
    """Snakemake pastes `sys.executable` into shell commands unquoted, so a space breaks each job.

    A bare name that PATH resolves works both there and in a list of arguments.
    """
    if shlex.quote(sys.executable) != sys.executable:
        python = Path(sys.executable)
        os.environ["PATH"] = os.pathsep.join([str(python.parent), *os.get_exec_path()])
        sys.executable = python.name


def require_which() -> None:
    """Snakemake imports its Slurm plugin at every start, and the plugin runs `which`."""
    if not shutil.which("which"):
        raise UserError(
            "Snakemake needs the `which` command, and there is none on PATH. Install the package "
            "`which` (with dnf, pacman or conda), or `debianutils` on Debian and Ubuntu."
        )

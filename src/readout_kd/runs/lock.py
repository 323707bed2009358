"""Declares the code as it stands to be the shipped code. `make lock` runs this."""

from readout_kd.runs import code
from readout_kd.runs.imports import PACKAGE
from readout_kd.spec.frozen import FROZEN_RUN
from readout_kd.util.files import write_json


def shipped_digests() -> dict[str, str]:
    methods = [f"{PACKAGE.name}.methods.{file.stem}" for file in PACKAGE.glob("methods/[a-z]*.py")]
    roots = [
        code.TRAINING,
        code.TEACHER_OUTPUTS,
        code.PREPARATION,
        code.DIGITS,
        FROZEN_RUN,
        *methods,
    ]
    return dict(sorted(code.module_digests(roots).items()))


if __name__ == "__main__":
    write_json(code.LOCK, shipped_digests())

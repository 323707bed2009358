"""Which path each kind of GPU machine gets. The GPU is a fake one."""

import logging
import subprocess
import sys

import pytest
import torch
from support import make_spec

from readout_kd.runtime import Runtime


@pytest.mark.parametrize(
    ("generation", "compiler", "steps", "path", "said"),
    [
        (9, "gcc", 5001, ("bf16", True), []),
        (9, "clang", 5001, ("bf16", True), []),
        (9, "gcc", 300, ("bf16", False), []),
        (9, None, 300, ("bf16", False), []),
        (9, None, 5001, ("bf16", False), ["C compiler"]),
        (7, "gcc", 5001, ("fp32", True), ["no bf16"]),
        (6, "gcc", 5001, ("fp32", False), ["no bf16", "Volta"]),
    ],
)
def test_a_machine_gets_the_fastest_path_that_it_can_run(
    generation, compiler, steps, path, said, monkeypatch, tmp_path, caplog
):
    monkeypatch.setattr(Runtime, "plain", classmethod(lambda cls: cls(torch.device("cuda"))))
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: (generation, 0))
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda: "fake")
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CC", raising=False)
    if compiler:
        (tmp_path / compiler).touch(0o755)
    with caplog.at_level(logging.INFO, "readout_kd"):
        recorded = Runtime.detect(make_spec(steps=steps)).describe()
    assert (recorded["precision"], recorded["compiled"]) == path
    for words, message in zip(said, caplog.messages, strict=True):
        assert words in message


def test_a_job_that_imported_quickly_ends_with_its_own_message_alone():
    script = (
        "from readout_kd.util.startup import quick_imports\n"
        "with quick_imports(): import timm\n"
        "raise SystemExit('Error: why')"
    )
    ended = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (ended.returncode, ended.stderr) == (1, "Error: why\n")

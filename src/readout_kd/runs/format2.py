"""Recognising the code of the release that wrote `run.json` in format 2.

It recorded one digest of its training modules and the method's. Its numerics are version 1.
"""

import ast
import json
from functools import cache
from pathlib import Path

from readout_kd.runs.code import essence
from readout_kd.runs.imports import PACKAGE, syntax_tree
from readout_kd.spec.entries import entry_of, is_users_file
from readout_kd.util.files import digest


@cache
def format2_digest(method: str, part: str) -> str | None:
    """What that release recorded for this method, with a user's file as it is today."""
    released = json.loads(Path(__file__).with_name("format2_code.json").read_bytes())
    if not is_users_file(method):
        return released["methods"].get(method)
    tree = syntax_tree(Path(method))
    modules = released["shared"] | {method: digest(essence(tree, wording=True))}
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and node.module:
            modules |= released["imported"].get(node.module.removeprefix(f"{PACKAGE.name}."), {})
    return digest([digest(modules), entry_of(method).code, part])

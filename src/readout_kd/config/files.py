"""What only the config's files can tell, and Snakemake's merged mapping can't."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

from readout_kd.errors import UserError
from readout_kd.util.names import find_name


def with_default_name(config: dict[str, Any], files: Sequence[Path]) -> dict[str, Any]:
    """So that two unnamed configs don't overwrite each other's results."""
    key = find_name("name", map(str, config)) or "name"
    return config if config.get(key) is not None else config | {key: files[-1].stem}


def refuse_repeated_keys(path: Path) -> None:
    """YAML would keep the last and drop the first without a word."""
    # JSON may be indented with tabs, which YAML's parser refuses.
    pending = [yaml.compose(path.read_text(encoding="utf-8").expandtabs(), yaml.SafeLoader)]
    seen = set()
    while pending:
        if (node := pending.pop()) in seen:
            continue
        seen.add(node)
        if isinstance(node, yaml.SequenceNode):
            pending += node.value
        elif isinstance(node, yaml.MappingNode):
            lines: dict[str, int] = {}
            for key, value in node.value:
                name, line = str(key.value), key.start_mark.line + 1
                if name in lines:
                    raise UserError(
                        f"{path}: '{name}' is on line {lines[name]}, and again on line {line}."
                    )
                lines[name] = line
                pending.append(value)

"""From config files and the command line's overrides to one mapping of settings."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.constructor import DuplicateKeyError, SafeConstructor
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import ScalarNode

from readout_kd.errors import UserError
from readout_kd.util.names import find_name


def read_settings(
    files: Sequence[Path], overrides: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """A later file wins over an earlier one, and `overrides` over all of them."""
    settings: dict[str, Any] = {}
    for layer in [*map(read_file, files), overrides or {}]:
        settings = _stacked(settings, layer)
    # So that two unnamed configs don't share a results folder.
    key = find_name("name", settings) or "name"
    if settings.get(key) is None and files:
        settings[key] = files[-1].stem
    return settings


def read_file(path: Path) -> dict[Any, Any]:
    reader = YAML(typ="safe", pure=True)
    reader.Constructor = _AsTyped
    try:
        text = path.read_text(encoding="utf-8-sig")
        content = reader.load(text)
    except OSError as error:
        raise UserError(f"The config {path} can't be read: {error.strerror}.") from None
    except UnicodeError:
        raise UserError(f"{path} isn't UTF-8 text. Save it as UTF-8.") from None
    except MarkedYAMLError as error:
        raise UserError(f"{path}, {_located(error, text)}") from None
    except YAMLError as error:
        raise UserError(f"{path} isn't valid YAML: {error}") from None
    if not isinstance(content, dict):
        raise UserError(f"{path} must hold keys and values, such as `datasets: [pacs]`.")
    return content


class _AsTyped(SafeConstructor):
    """`007`, `1.10` and `2024_01` may be names. They stay text until the schema wants a number."""

    def number(self, node: ScalarNode) -> Any:
        number = SafeConstructor.yaml_constructors[node.tag](self, node)
        return number if str(number) == node.value else node.value


_AsTyped.add_constructor("tag:yaml.org,2002:int", _AsTyped.number)
_AsTyped.add_constructor("tag:yaml.org,2002:float", _AsTyped.number)
_AsTyped.add_constructor("tag:yaml.org,2002:timestamp", _AsTyped.construct_scalar)


def _located(error: MarkedYAMLError, text: str) -> str:
    lines = text.split("\n")
    last = error.problem_mark.line
    first = error.context_mark.line if error.context_mark else last
    number, problem = last, " ".join(filter(None, [error.context, error.problem]))
    pasted = [n for n in (first, last) if "\N{NO-BREAK SPACE}" in lines[n]]
    if isinstance(error, DuplicateKeyError):
        problem = "this key is given twice"
    elif text.startswith("\t", error.problem_mark.index):
        problem = "YAML allows no tab here. Use spaces"
    elif pasted:
        number, problem = pasted[0], "it has a no-break space. Type an ordinary one"
    elif first != last:
        problem = f"{error.context} from line {first + 1}, {error.problem}"
    return f"line {number + 1}: {problem}.\n  {lines[number][:200]}".rstrip()


def _stacked(earlier: Mapping[str, Any], later: Mapping[Any, Any]) -> dict[str, Any]:
    """Mappings merge and anything else is replaced, however each layer spells the key."""
    merged, unclaimed = dict(earlier), list(earlier)
    for typed, value in later.items():
        below = None
        # Two spellings in one layer both stay, and the schema refuses them.
        if (key := find_name(str(typed), unclaimed)) is not None:
            unclaimed.remove(key)
            below = merged.pop(key)
        if isinstance(value, Mapping):
            if isinstance(below, str) and find_name(str(typed), ["student"]):
                below = {"model": below}
            value = _stacked(below if isinstance(below, Mapping) else {}, value)
        merged[str(typed)] = value
    return merged

"""The built-in methods: each file in `methods/` whose class has a `title`, by the file's name."""

import ast
from dataclasses import replace
from pathlib import Path

from readout_kd.spec.declarations import Entry, assignments, base_names, classes_in, read_entry

FOLDER = Path(__file__).parent.parent / "methods"
# Has no code of its own: it runs whichever algorithm selection chose for the teacher.
BEST_DG = "best_dg"


def _read_folder() -> tuple[dict[str, Entry], dict[str, Entry]]:
    """Every class that can be extended, by its own name; and the methods, by their files'."""
    declared = [
        (path.stem, node)
        for path in sorted(FOLDER.glob("[a-z]*.py"))
        for node in classes_in(ast.parse(path.read_bytes(), path))
    ]
    classes, methods = {}, {}

    def add_subclasses(parent: str, base: Entry) -> None:
        classes[parent] = base
        for module, node in declared:
            if parent in base_names(node):
                entry = replace(read_entry(module, node, base), classes=(*base.classes, node.name))
                if "title" in dict(assignments(node)):
                    methods[module] = entry
                add_subclasses(node.name, entry)

    add_subclasses("Method", Entry("Method", "base:Method", classes=("Method",)))
    return classes, dict(sorted(methods.items()))


CLASSES, _WITH_CODE = _read_folder()

# The paper's eight, in the order of its tables.
ALGORITHMS = {
    name: _WITH_CODE[name]
    for name in ("erm", "groupdro", "mixup", "mldg", "coral", "mmd", "dann", "cdann")
}
# All that can train a teacher, since they need none themselves.
ALL_ALGORITHMS = ALGORITHMS | {name: own for name, own in _WITH_CODE.items() if not own.distils}

METHODS = {
    **ALL_ALGORITHMS,
    BEST_DG: Entry("Best DG", "", cost=max(entry.cost for entry in ALL_ALGORITHMS.values())),
    **_WITH_CODE,
}

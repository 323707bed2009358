"""Which column of a table holds what."""

import re
from collections.abc import Iterable, Sequence

from readout_kd.batches.splits import Split
from readout_kd.datasets.listing import some_of
from readout_kd.datasets.reading import Columns, Role
from readout_kd.datasets.split_names import plain_split, splits_of
from readout_kd.errors import UserError
from readout_kd.util.names import name_key, suggest

# As `name_key` spells them. Each role's own name wins over the others.
USUAL_NAMES: dict[Role, set[str]] = {
    "path": {
        *("paths", "file", "filename", "filenames", "filepath", "filepaths", "fname", "image"),
        *("imagepath", "imagefile", "imagename", "imageid", "img", "imgpath", "imgname"),
    },
    "label": {"labels", "class", "classes", "classname", "labelname", "category", "target"},
    "domain": {"site", "hospital", "center", "centre", "camera", "location", "environment"},
    "split": {"set", "subset", "partition", "dataset"},
    "group": {"groupid", "patient", "patientid", "subjectid", "lesionid", "videoid", "clipid"},
}
REQUIRED: tuple[Role, ...] = ("path", "label")
# In a path such as "images/{id}.jpg".
PLACEHOLDER = re.compile(r"\{([^{}]+)\}")


def required_columns_in(header: Sequence[str], chosen: Columns) -> int:
    """How many of the required columns a row would name, if it were the header."""
    return sum(bool(_candidates(role, header, chosen)) for role in REQUIRED)


def find_columns(header: Sequence[str], chosen: Columns) -> dict[Role, int]:
    found: dict[Role, int] = {}
    named = {i for role in chosen for i in _candidates(role, header, chosen)}
    for role in USUAL_NAMES:
        candidates = _candidates(role, header, chosen)
        if role not in chosen:
            candidates = [index for index in candidates if index not in named]
        if len(candidates) > 1:
            names = " and ".join(f"'{header[index]}'" for index in candidates)
            raise UserError(
                f"The columns {names} could each be the {role}. Choose one by its name or number, "
                f"as in `columns: {{{role}: {candidates[0] + 1}}}`."
            )
        if candidates:
            found[role] = candidates[0]
        elif chosen.get(role):
            advice = suggest(str(chosen[role]), filter(None, header))
            raise UserError(f"columns: there is no column '{chosen[role]}'. {advice}")
        elif role in REQUIRED:
            raise UserError(
                f"It has no column of {role}s: its columns are {some_of(list(header), 12)}. Name "
                f"one, as in `columns: {{{role}: NAME}}`. In a table without a header, give "
                "numbers, as in `columns: {path: 1, label: 2}`."
            )
    return found


def read_splits(values: Iterable[str]) -> dict[str, Split | None]:
    """None for a value that names no split."""
    plain = {value: plain_split(value) for value in set(values)}
    return plain | {value: found.split for value, found in (splits_of(plain) or {}).items()}


def _candidates(role: Role, header: Sequence[str], chosen: Columns) -> list[int]:
    wanted = chosen.get(role, role)
    if isinstance(wanted, int):
        return [wanted - 1] if 0 < wanted <= len(header) else []
    if placeholder := PLACEHOLDER.search(wanted):
        wanted = placeholder[1]
    keys = [name_key(name) for name in header]
    exact = [index for index, key in enumerate(keys) if key == name_key(wanted)]
    if exact or role in chosen:
        return exact
    return [index for index, key in enumerate(keys) if key in USUAL_NAMES[role]]

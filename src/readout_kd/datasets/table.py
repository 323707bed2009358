"""From a table of paths and labels to rows."""

import posixpath
from collections.abc import Callable, Iterator

from readout_kd.batches.splits import Split
from readout_kd.datasets.columns import PLACEHOLDER, find_columns, read_splits
from readout_kd.datasets.listing import EXCLUDED, ONLY_DOMAIN, UNLABELLED, Listing, Sample, some_of
from readout_kd.datasets.reading import Reading, Role, is_excluded
from readout_kd.datasets.split_names import plain_splits, splits_of
from readout_kd.datasets.table_text import Cells
from readout_kd.errors import UserError

Record = dict[Role, str]


def read_table(
    cells: Cells,
    folder: str,
    locate: Callable[[str], str | None],
    reading: Reading,
    listing: Listing,
) -> list[Sample]:
    """`folder` is the table's own. `locate` gives a path's spelling on disk, if it is there."""
    columns = find_columns(cells.header, reading.columns)
    used = ", ".join(f"'{cells.header[index]}' as {role}" for role, index in columns.items())
    listing.read_as, listing.from_table = f"a table with {used}", True
    listing.unused_columns = [
        name for index, name in enumerate(cells.header) if name and index not in columns.values()
    ]
    records: dict[str, tuple[int, Record]] = {}
    missing = []
    for line, record in _records(cells, columns, reading):
        path = posixpath.normpath(posixpath.join(folder, record.pop("path").replace("\\", "/")))
        if is_excluded(path, reading.exclude):
            listing.left_out[EXCLUDED].append(path)
        elif not record["label"]:
            listing.left_out[UNLABELLED].append(path)
        elif not (name := locate(path)):
            missing.append(f"'{path}' (line {line})")
        else:
            _require_agreement(name, records.setdefault(name, (line, record)), (line, record))
    if missing:
        column = cells.header[columns["path"]]
        raise UserError(
            f"Files that it lists are missing ({len(missing):,}): {some_of(missing)}. Paths are "
            "relative to the table. To add a folder or a suffix to each, write it around the "
            f"column's name, as in `columns: {{path: 'images/{{{column}}}.jpg'}}`."
        )
    splits = read_splits(record["split"] for _, record in records.values() if "split" in record)
    samples = []
    for name, (line, record) in records.items():
        if record.get("domain") == "":
            raise UserError(
                f"Line {line} has no domain. Give it one, or set `columns: {{domain: false}}`."
            )
        split = splits.get(record.get("split", ""))
        if "split" in record and not split:
            raise UserError(
                f"Line {line} has the split '{record['split']}', which isn't train, validation or "
                "test. Correct it, or set `columns: {split: false}` to have them split afresh."
            )
        domain, group = record.get("domain", ONLY_DOMAIN), record.get("group") or None
        samples.append(Sample(domain, record["label"], name, split, group))
    return samples


def take_splits_from_folders(listing: Listing) -> None:
    """For a table without a column of splits, whose images lie in `train/` and `test/`."""
    folders = {sample.name.rpartition("/")[0] for sample in listing.samples}
    paths = {folder: folder.split("/") for folder in folders}
    for depth in range(min(map(len, paths.values()), default=0)):
        names = {path[depth] for path in paths.values()}
        if found := splits_of(names):
            split_of: dict[str, Split] = {f: found[path[depth]].split for f, path in paths.items()}
            listing.samples = [
                sample._replace(split=split_of[sample.name.rpartition("/")[0]])
                for sample in listing.samples
            ]
            listing.read_as += ", and folders as splits"
            return
        if {"train", "test"} <= set(plain_splits(names).values()):
            raise UserError(
                f"Its images lie in {some_of(sorted(names))}, of which only some are splits. Add a "
                "column `split`, or set `columns: {split: false}` to have them split afresh."
            )


def _records(
    cells: Cells, columns: dict[Role, int], reading: Reading
) -> Iterator[tuple[int, Record]]:
    template = PLACEHOLDER.split(str(reading.columns.get("path", "")), maxsplit=1)
    before, _, after = template if len(template) == 3 else ("", "", "")
    for line, row in cells.rows:
        record = {role: row[index] for role, index in columns.items()}
        for role, value in record.items():
            if "\n" in value:
                raise UserError(f"Line {line} has more than one {role}: {' '.join(value.split())}")
        if not any(record.values()):
            continue
        if not record["path"]:
            raise UserError(f"Line {line} has no path. Give it one, or remove the line.")
        record["path"] = before + record["path"] + after
        yield line, record


def _require_agreement(name: str, first: tuple[int, Record], again: tuple[int, Record]) -> None:
    for role, value in again[1].items():
        if value != first[1][role]:
            raise UserError(
                f"'{name}' has the {role} '{first[1][role]}' on line {first[0]}, and '{value}' on "
                f"line {again[0]}. An image can have only one."
            )

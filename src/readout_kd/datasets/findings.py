"""What a reader should know about a dataset before trusting results on it."""

from collections.abc import Iterator
from typing import Any, NamedTuple


class Finding(NamedTuple):
    summary: str
    details: list[str]
    serious: bool = False


def data_findings(description: dict[str, Any]) -> Iterator[Finding]:
    leaks = description["leaks"]
    leaking = {group[0] for group in leaks}
    repeats = [group for group in description["duplicated"] if group[0] not in leaking]
    gaps, merged = description["missing_classes"], description["merged_names"]
    findings = [
        Finding(
            f"Leak: images in more than one domain ({len(leaks)}), so test images are trained on",
            [" = ".join(group) for group in leaks],
            serious=True,
        ),
        Finding(
            f"Images repeated within a domain ({len(repeats)})", [" = ".join(g) for g in repeats]
        ),
        Finding(
            "Some domains lack some classes", [f"{d}: {', '.join(c)}" for d, c in gaps.items()]
        ),
        Finding("Folders with no images", description["empty_folders"]),
        Finding("Spellings read as one name", [f"{n}: {', '.join(s)}" for n, s in merged.items()]),
        Finding("Truncated JPEGs, read as far as they go", description["repaired"]),
        Finding(f"Files ignored ({description['ignored_count']})", description["ignored"]),
    ]
    return (finding for finding in findings if finding.details)

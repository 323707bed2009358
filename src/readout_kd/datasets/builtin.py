"""The built-in datasets: what they must contain, and where they are published."""

from dataclasses import dataclass, field, replace
from typing import Literal


@dataclass(frozen=True)
class RemoteFile:
    host: Literal["hub", "drive", "web"]
    # A Hub dataset as "owner/name@revision", a Drive file's id, or a folder's URL.
    location: str
    path: str
    size: int | None = None
    md5: str | None = None
    sha256: str | None = None


@dataclass(frozen=True)
class BuiltIn:
    title: str
    classes: int
    # Images per domain. Some datasets circulate in more than one edition.
    editions: tuple[dict[str, int], ...]
    # Tried in order. Each is the files of one complete copy.
    sources: tuple[tuple[RemoteFile, ...], ...] = ()
    # For copies that number their classes.
    class_names: tuple[str, ...] = ()
    domain_aliases: dict[str, str] = field(default_factory=dict)
    mirror_safe: bool = True

    @property
    def domains(self) -> list[str]:
        return sorted(self.editions[0])


DIGITS = "digits"
TERRA = "terra_incognita"

_PACS_HUB = "flwrlabs/pacs@394113073258ead631f617d2e13bb377c0715c4b"
_OFFICE_HOME_HUB = "flwrlabs/office-home@d430d44779e929b335be368ab3456484e5de36bb"
_LILA = "https://storage.googleapis.com/public-datasets-lila/caltechcameratraps"
_LILA_MIRROR = "https://lilawildlife.blob.core.windows.net/lila-wildlife/caltechcameratraps"

TERRA_IMAGES = RemoteFile(
    "web", _LILA, "eccv_18_all_images_sm.tar.gz", 6_492_615_601, "8143c17aa2a12872b66f284ff211531f"
)
TERRA_ANNOTATIONS = RemoteFile(
    "web", _LILA, "eccv_18_annotations.tar.gz", md5="66a1f481b44aa1edadf75c9cfbd27aba"
)


def _drive(file_id: str, name: str, md5: str) -> tuple[RemoteFile]:
    return (RemoteFile("drive", file_id, name, md5=md5),)


def _hub_archive(name: str, size: int, sha256: str) -> tuple[RemoteFile]:
    """The revision can move, so the digest pins the file."""
    return (RemoteFile("hub", "PTeterwak/DomainBed_OOP@main", f"all/{name}", size, sha256=sha256),)


BUILT_IN = {
    "office_home": BuiltIn(
        "OfficeHome",
        65,
        ({"Art": 2427, "Clipart": 4365, "Product": 4439, "Real World": 4357},),
        (
            tuple(
                RemoteFile("hub", _OFFICE_HOME_HUB, f"data/train-0000{part}-of-00003.parquet")
                for part in range(3)
            ),
            _hub_archive(
                "office_home.tar.gz",
                1_125_741_176,
                "6e5be9e679ae11fca3357038a443033292ffb961abb03e3ea6d1a22ba94d8974",
            ),
            _drive(
                "1uY0pj7oFsjMxRwaD3Sxy0jgel0fsYXLC",
                "OfficeHome.zip",
                "b1c14819770c4448fd5b6d931031c91c",
            ),
        ),
    ),
    "pacs": BuiltIn(
        "PACS",
        7,
        ({"art_painting": 2048, "cartoon": 2344, "photo": 1670, "sketch": 3929},),
        (
            (RemoteFile("hub", _PACS_HUB, "data/train-00000-of-00001.parquet"),),
            _hub_archive(
                "PACS.tar.gz",
                179_024_815,
                "ca3cb9842d9e749b1fff104cb1472bd15cc39851f89b3828dc9c7ae5613f3e30",
            ),
            _drive(
                "1JFr8f805nMUelQWWmfnJR3y4_SYoN5Pd", "PACS.zip", "fd5db817f7cdafeef3bfd525aaf9b42e"
            ),
        ),
        class_names=("dog", "elephant", "giraffe", "guitar", "horse", "house", "person"),
    ),
    "vlcs": BuiltIn(
        "VLCS",
        5,
        ({"Caltech101": 1415, "LabelMe": 2656, "SUN09": 3282, "VOC2007": 3376},),
        (
            _hub_archive(
                "VLCS.tar.gz",
                3_838_010_386,
                "90523da81d334ee642081fc1ad9588823adc4fc3adea86d8fb2365cce0d0c444",
            ),
            _drive(
                "1skwblH1_okBwxWxmRsp9_qi15hyPpxg8",
                "VLCS.tar.gz",
                "8870171eba660927d9668f4e515928e4",
            ),
        ),
        class_names=("bird", "car", "chair", "dog", "person"),
        domain_aliases={"CALTECH": "Caltech101", "SUN": "SUN09", "PASCAL": "VOC2007"},
    ),
    TERRA: BuiltIn(
        "TerraIncognita",
        10,
        (
            {"location_100": 4879, "location_38": 9767, "location_43": 4020, "location_46": 6122},
            {"location_100": 4741, "location_38": 9736, "location_43": 3970, "location_46": 5883},
        ),
        (
            (TERRA_ANNOTATIONS, TERRA_IMAGES),
            tuple(replace(f, location=_LILA_MIRROR) for f in (TERRA_ANNOTATIONS, TERRA_IMAGES)),
            # The name is misspelt there.
            _hub_archive(
                "terra_incognit.tar.gz",
                2_734_179_378,
                "f47b3258a9ee4eac419baf8128b28cf0caa16ddf80602a8d2ee4343e28931cd5",
            ),
        ),
        class_names=(
            *("bird", "bobcat", "cat", "coyote", "dog"),
            *("empty", "opossum", "rabbit", "raccoon", "squirrel"),
        ),
    ),
    DIGITS: BuiltIn(
        "Digits", 10, ({"mnist": 5000, "optical": 1797, "printed": 1600},), mirror_safe=False
    ),
}

"""TerraIncognita, assembled from the Caltech Camera Traps images and their annotations."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath

from readout_kd.datasets.builtin import BUILT_IN, TERRA, TERRA_ANNOTATIONS, TERRA_IMAGES
from readout_kd.datasets.containers import Container, Content, Folder, Tar
from readout_kd.errors import UserError

# What the archive of annotations unpacks to.
ANNOTATIONS_FOLDER = "eccv_18_annotation_files"


class CameraTraps:
    """An image with two classes appears under both, as it does in DomainBed."""

    def __init__(self, images: Path, annotations: Path) -> None:
        self.files = [
            file for path in (images, annotations) for file in sorted(path.rglob("*")) or [path]
        ]
        self._images, self._annotations = _open(images), _open(annotations)
        self._member_of: dict[str, str] = {}

    def names(self) -> list[str]:
        terra = BUILT_IN[TERRA]
        members = {PurePosixPath(name).name: name for name in self._images.names()}
        documents = [name for name in self._annotations.names() if _is_annotation(name)]
        for document, content in self._annotations.read(documents):
            try:
                labelled = list(_labelled(content))
            except (ValueError, KeyError, TypeError) as error:
                raise UserError(f"TerraIncognita's {document} is damaged: {error!r}") from error
            for domain, label, file in labelled:
                # A missing file shows in the counts, which are checked next.
                if domain in terra.domains and label in terra.class_names and file in members:
                    self._member_of[f"{domain}/{label}/{file}"] = members[file]
        return list(self._member_of)

    def read(self, names: Iterable[str]) -> Iterator[tuple[str, Content]]:
        wanted = defaultdict(list)
        for name in names:
            wanted[self._member_of[name]].append(name)
        for member, content in self._images.read(wanted):
            yield from ((name, content) for name in wanted[member])


def find_camera_traps(folder: Path) -> CameraTraps | None:
    """Each of the two archives may be as published, gunzipped by a browser, or unpacked."""
    images = _any_form(folder / TERRA_IMAGES.path)
    if images is None or any(folder.glob("location_*")):
        return None
    annotations = _any_form(folder / TERRA_ANNOTATIONS.path) or folder / ANNOTATIONS_FOLDER
    if not annotations.exists():
        raise UserError(f"{images} has no labels. Put {TERRA_ANNOTATIONS.path} beside it.")
    return CameraTraps(images, annotations)


def _any_form(archive: Path) -> Path | None:
    tar = archive.with_suffix("")
    return next((path for path in (archive, tar, tar.with_suffix("")) if path.exists()), None)


def _open(path: Path) -> Container:
    return Folder(path) if path.is_dir() else Tar(path)


def _labelled(annotations: Content) -> Iterator[tuple[str, str, str]]:
    """The domain, class and file name of each annotation in a COCO file."""
    coco = json.loads(annotations if isinstance(annotations, bytes) else annotations.read_bytes())
    images = {image["id"]: image for image in coco["images"]}
    classes = {category["id"]: category["name"] for category in coco["categories"]}
    for annotation in coco["annotations"]:
        image = images[annotation["image_id"]]
        yield (
            f"location_{image['location']}",
            classes[annotation["category_id"]],
            image["file_name"],
        )


def _is_annotation(name: str) -> bool:
    path = PurePosixPath(name)
    return path.suffix == ".json" and not path.name.startswith(".")

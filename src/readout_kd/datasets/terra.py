"""TerraIncognita, assembled from the Caltech Camera Traps images and their annotations."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath

from readout_kd.datasets.builtin import BUILT_IN, TERRA
from readout_kd.datasets.containers import Content, Tar


class CameraTraps:
    """An image with two classes appears under both, as it does in DomainBed."""

    def __init__(self, images: Path, annotations: Path) -> None:
        self.files = [images, annotations]
        self._images, self._annotations = Tar(images), Tar(annotations)
        self._member_of: dict[str, str] = {}

    def names(self) -> list[str]:
        terra = BUILT_IN[TERRA]
        members = {PurePosixPath(name).name: name for name in self._images.names()}
        documents = [name for name in self._annotations.names() if _is_annotation(name)]
        for _, content in self._annotations.read(documents):
            assert isinstance(content, bytes)
            coco = json.loads(content)
            images = {image["id"]: image for image in coco["images"]}
            classes = {category["id"]: category["name"] for category in coco["categories"]}
            for annotation in coco["annotations"]:
                image, label = images[annotation["image_id"]], classes[annotation["category_id"]]
                domain, file = f"location_{image['location']}", image["file_name"]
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


def _is_annotation(name: str) -> bool:
    path = PurePosixPath(name)
    return path.suffix == ".json" and not path.name.startswith(".")

"""Images with boxes in a COCO JSON file."""

import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from npu_core.data.annotations import Boxes
from npu_core.data.class_names import index_classes, read_text
from npu_core.data.geometry import Placement
from npu_core.data.images import ImageSource, required_layout, upright_size
from npu_core.data.options import DataOptions
from npu_core.data.source import Resize, Shape, reading
from npu_core.support.errors import InputError

_KIND = "COCO JSON"


class CocoSource(ImageSource):
    """Classes count from 0 in the order of the categories' ids, unless the model's class names are given."""

    annotation = "boxes"

    def __init__(self, place: Path, options: DataOptions, near: Path | None = None) -> None:
        """`place` is where the file is in its store. `near` is a local folder to look for the images in first."""
        path = options.fetch(place)
        with reading(path, _KIND):
            content = json.loads(read_text(path, _KIND))
            if not (isinstance(content, dict) and {"images", "annotations", "categories"} <= set(content)):
                raise InputError(f"{path} is not {_KIND}: that has images, annotations and categories.")
            names = [entry["file_name"].replace("\\", "/") for entry in content["images"]]
            folder = _image_folder(place, names[0], options, near) if names else path.parent
            super().__init__(path, [folder / name for name in names])
            self.files = [path, *self.images]
            self._sizes = [(entry["width"], entry["height"]) for entry in content["images"]]
            self._boxes = self._read_boxes(content, options)
        if missing := [image for image in self.images if not image.is_file()]:
            raise InputError(f"{len(missing):,} of the images that {path} lists are missing, such as {missing[0]}.")

    def _read_boxes(self, content: dict[str, list[dict[str, Any]]], options: DataOptions) -> list[Boxes]:
        used = {entry["category_id"] for entry in content["annotations"]}
        # Roboflow adds a category that is only the parent of the others.
        parents = {entry.get("supercategory") for entry in content["categories"] if entry["id"] != 0}
        categories = sorted(
            (entry["id"], str(entry["name"]))
            for entry in content["categories"]
            if not (entry["id"] == 0 and 0 not in used and entry["name"] in parents)
        )
        self.class_names = tuple(name for _, name in categories)
        classes: dict[object, int] = {key: index for index, (key, _) in enumerate(categories)}
        if options.class_names:
            named = {key: name for key, name in categories if key in used}
            indices, self.class_names = index_classes(list(named.values()), options.class_names, self.path)
            classes = {key: indices[name] for key, name in named.items()}
        rows: dict[object, list[tuple[object, ...]]] = {entry["id"]: [] for entry in content["images"]}
        for entry in content["annotations"]:
            box = entry.get("bbox", ())
            if entry["image_id"] not in rows or entry["category_id"] not in classes or np.shape(box) != (4,):
                raise InputError(f"The annotation {entry.get('id')} of {self.path} lacks its image, category or bbox.")
            rows[entry["image_id"]].append((*box, classes[entry["category_id"]], entry.get("iscrowd", 0)))
        boxes = []
        for found, size in zip(rows.values(), self._sizes, strict=True):
            table = np.array(found, np.float64).reshape(-1, 6)
            corners = np.concatenate([table[:, :2], table[:, :2] + table[:, 2:4]], axis=1) / np.tile(size, 2)
            boxes.append(Boxes.of(corners, table[:, 4], crowds=table[:, 5]))
        return boxes

    def annotations(self, indices: Sequence[int], wanted: Shape, resize: Resize) -> Iterator[Boxes]:
        layout = required_layout(wanted, self.path)
        for index in indices:
            size, stated = upright_size(self.images[index]), self._sizes[index]
            if size != stated and size == stated[::-1]:
                raise InputError(
                    f"{self.path} gives {self.images[index].name} as {stated[0]} by {stated[1]}, but it is shown as "
                    f"{size[0]} by {size[1]}. It was labelled without its EXIF orientation: remove that from the image."
                )
            yield Placement.of(size, layout, resize).boxes(self._boxes[index])

    def identity(self, file: Path) -> bytes:
        return b""


def _image_folder(place: Path, first: str, options: DataOptions, near: Path | None) -> Path:
    """Where COCO itself, Roboflow, FiftyOne, CVAT and Label Studio keep the images."""
    if near and (near / first).is_file():
        return near
    split, own = place.stem.rpartition("_")[2], place.parent
    candidates = [own / name for name in ("", "images", "data", split, f"images/{split}")]
    candidates += [own / ".." / name for name in (f"images/{split}", split, "images", "")]
    for folder in (Path(os.path.normpath(candidate)) for candidate in candidates):
        if options.fetch(folder / first).is_file():
            return options.fetch(folder)
    raise InputError(
        f"Cannot find {first}, which {place} lists. Put the images beside that file, or in a folder that is called "
        f"images, {split} or images/{split}, beside it or one level up."
    )

"""A folder of images, labelled by its sub-folders."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from npu_core.data.class_names import index_classes
from npu_core.data.images import ImageSource, visible_entries
from npu_core.data.options import DataOptions
from npu_core.data.source import Array
from npu_core.support.errors import InputError


class ClassFolders(ImageSource):
    def __init__(self, path: Path, images: Sequence[Path], options: DataOptions) -> None:
        super().__init__(path, images)
        places = {image.relative_to(path).parts[:-1][:2] for image in images}
        if () in places:
            loose = next(image for image in images if image.parent == path)
            raise InputError(
                f"{path} has images both in sub-folders and beside them, such as {loose.name}. "
                "Put each image in its class's sub-folder, or all of them in one folder."
            )
        # An empty folder is still a class: leaving it out would shift the labels after it.
        folders = [entry.name for entry in visible_entries(path) if entry.is_dir()]
        inner = {frozenset(place[1:] for place in places if place[0] == folder) for folder in folders}
        if len(inner) == 1 and len(names := inner.pop()) > 1 and () not in names:
            raise InputError(
                f"Every sub-folder of {path} holds the same folders, such as {min(names)[0]}, so it is not clear which "
                f"are the classes. Give the folder whose sub-folders are, such as {path / folders[0]}."
            )
        self._classes, self.class_names = index_classes(folders, options.class_names, path)

    def targets(self) -> Array:
        return np.array([self._classes[image.relative_to(self.path).parts[0]] for image in self.images])

    def identity(self, file: Path) -> bytes:
        return bytes(file.relative_to(self.path))

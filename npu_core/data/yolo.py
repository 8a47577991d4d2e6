"""Images with boxes in the text files of YOLO and Ultralytics."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from npu_core.data.annotations import Boxes, corners_of
from npu_core.data.class_names import index_classes, read_text
from npu_core.data.geometry import Placement
from npu_core.data.images import ImageSource, required_layout, upright_size
from npu_core.data.options import DataOptions
from npu_core.data.source import Resize, Shape
from npu_core.support.errors import InputError

_SLACK = 0.05  # tools let a box overhang its image a little


class YoloSource(ImageSource):
    """Each line of a label file is a class, then a centre and a size or else an outline, as shares of the image.

    An image without a label file has no objects.
    """

    def __init__(
        self,
        path: Path,
        labels: Mapping[Path, Path],
        options: DataOptions,
        names: Sequence[str] = (),
        *,
        has_keypoints: bool = False,
    ) -> None:
        """`labels` gives each image's label file, and `names` the data set's own classes."""
        super().__init__(path, list(labels))
        self._labels, self._has_keypoints = (
            {image: file for image, file in labels.items() if file.is_file()},
            has_keypoints,
        )
        self.files, self.class_names, self._named = [*labels, *self._labels.values()], tuple(names), len(names)
        self.choices, self._indices = (tuple(names), has_keypoints), None
        if names and options.class_names and options.class_names != tuple(names):
            indices, self.class_names = index_classes(names, options.class_names, path)
            self._indices = np.array([indices[name] for name in names])
        if self._labels:
            self.annotation = "boxes"
        elif labels:
            self.unread_labels = (
                f"None of the images of {path} has a label file such as {next(iter(labels.values()))}. "
                "Add the labels, or give a folder of the images alone to compare with the original."
            )

    def annotations(self, indices: Sequence[int], wanted: Shape, resize: Resize) -> Iterator[Boxes]:
        layout = required_layout(wanted, self.path)
        for image in (self.images[index] for index in indices):
            yield Placement.of(upright_size(image), layout, resize).boxes(self._boxes(self._labels.get(image)))

    def _boxes(self, file: Path | None) -> Boxes:
        rows = []
        for number, line in enumerate(read_text(file, "labels").splitlines() if file else (), 1):
            try:
                rows += [self._row(line)] if line.strip() else []
            except ValueError as error:
                raise InputError(f"Line {number} of {file} is not a label: {error}.") from None
        table = np.reshape(list(dict.fromkeys(rows)), (-1, 5))  # a repeated line is one object
        classes = table[:, 0].astype(np.int64)
        return Boxes.of(table[:, 1:], classes if self._indices is None else self._indices[classes])

    def _row(self, line: str) -> tuple[float, ...]:
        """The class and the corners."""
        label, *numbers = map(float, line.split())
        values = np.array(numbers[:4] if self._has_keypoints else numbers)
        if len(values) < 4 or len(values) % 2:
            raise ValueError(f"it has {len(numbers) + 1} values, and a class, a centre and a size are 5")
        if not (label >= 0 and label % 1 == 0 and label < (self._named or np.inf)):
            raise ValueError(f"{label:g} is not a class index{f' below {self._named}' * bool(self._named)}")
        if not (np.abs(values - 0.5) <= 0.5 + _SLACK).all():
            raise ValueError("its coordinates must be shares of the image, from 0 to 1")
        points = corners_of(values).reshape(2, 2) if len(values) == 4 else values.reshape(-1, 2)
        return (label, *points.min(axis=0), *points.max(axis=0))

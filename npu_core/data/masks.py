"""Images with a mask each, whose pixels are class indices."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np

from npu_core.data.annotations import VOID
from npu_core.data.geometry import Placement
from npu_core.data.images import ImageSource, images_in, opened, placed, required_layout, upright, upright_size
from npu_core.data.source import Array, Resize, Shape
from npu_core.support.errors import InputError

_ENDINGS = ("", "_mask", "_label", "_seg", "_gt")


class MaskSource(ImageSource):
    """A mask has its image's name, perhaps with an ending such as `_mask`. Black and white masks are of two classes."""

    annotation = "masks"

    def __init__(self, folder: Path, images: Sequence[Path], masks: Path) -> None:
        super().__init__(folder, images)
        by_name = {str(mask.relative_to(masks).with_suffix("")): mask for mask in images_in(masks)}
        self._masks = []
        for image in images:
            name = str(image.relative_to(folder).with_suffix(""))
            if not (found := [by_name[name + ending] for ending in _ENDINGS if name + ending in by_name]):
                raise InputError(f"{image} has no mask of the same name in {masks}. Add it, or remove the image.")
            self._masks.append(found[0])
        self.files = [*images, *self._masks]

    def annotations(self, indices: Sequence[int], wanted: Shape, resize: Resize) -> Iterator[Array]:
        layout = required_layout(wanted, self.path)
        for index in indices:
            mask, (width, height) = _read(self._masks[index]), upright_size(self.images[index])
            if abs(np.log(mask.shape[1] * height / (mask.shape[0] * width))) > 0.05:
                raise InputError(
                    f"{self._masks[index]} is {mask.shape[1]} by {mask.shape[0]}, but its image is {width} by "
                    f"{height} once its EXIF orientation is applied. Give the mask its image's shape."
                )
            placement = Placement.of((width, height), layout, resize)
            (left, top, right, bottom), (columns, rows) = placement.taken, placement.filled_size
            mask = mask[_nearest(top / height, bottom / height, rows, mask.shape[0])]
            mask = mask[:, _nearest(left / width, right / width, columns, mask.shape[1])]
            yield placed(mask // VOID if self._is_black_and_white else mask, placement, -1)

    @cached_property
    def _is_black_and_white(self) -> bool:
        return all(((mask == 0) | (mask == VOID)).all() for mask in map(_read, self._masks))


def _nearest(start: float, stop: float, count: int, size: int) -> Array:
    """The pixels at the centres of `count` steps between two shares of `size`."""
    return ((start + (np.arange(count) + 0.5) * (stop - start) / count) * size).astype(np.int64).clip(0, size - 1)


def _read(file: Path) -> Array:
    with opened(file, file) as stored:
        mask = np.asarray(upright(stored.convert("L") if stored.mode in ("1", "LA") else stored))
    if mask.ndim == 3 and (mask[..., :3] != mask[..., :1]).any():
        raise InputError(f"The mask {file} is in colour. Save it as a grey or palette PNG of class indices.")
    return (mask[..., 0] if mask.ndim == 3 else mask).astype(np.int32)

"""How an image, with its boxes or its mask, reaches the size of a model's input."""

from dataclasses import dataclass, replace

import numpy as np

from npu_core.data.annotations import Boxes
from npu_core.data.source import Resize, Shape

LETTERBOX_GREY = 114
_CHANNELS = (1, 3, 4)


@dataclass(frozen=True)
class ImageLayout:
    height: int
    width: int
    channels: int
    channels_first: bool = False


def image_layout(wanted: Shape) -> ImageLayout | None:
    """Of an input with this shape, if it could be an image."""
    shape = tuple(wanted[1:] if len(wanted) > 2 and wanted[0] == 1 else wanted)
    shape = (*shape, 1) if len(shape) == 2 else shape
    if len(shape) != 3 or tuple(wanted[:-1]) == (1,):
        return None
    if shape[2] in _CHANNELS:
        return ImageLayout(shape[0], shape[1], shape[2])
    return ImageLayout(shape[1], shape[2], shape[0], channels_first=True) if shape[0] in _CHANNELS else None


@dataclass(frozen=True)
class Placement:
    """The part of an image that is used, and the part of the input that it fills. Sizes are width, then height."""

    image_size: tuple[int, int]
    input_size: tuple[int, int]
    taken: tuple[float, float, float, float]
    """Left, top, right and bottom, in the image's pixels."""
    filled_size: tuple[int, int]

    @classmethod
    def of(cls, image_size: tuple[int, int], layout: ImageLayout, resize: Resize) -> "Placement":
        """Crops and letterboxes are centred."""
        (width, height), input_size = image_size, (layout.width, layout.height)
        whole = cls(image_size, input_size, (0, 0, width, height), input_size)
        scales = (layout.width / width, layout.height / height)
        if resize == "letterbox":
            return replace(whole, filled_size=(max(round(width * min(scales)), 1), max(round(height * min(scales)), 1)))
        if resize == "crop":
            left, top = (
                max(size - kept / max(scales), 0) / 2 for size, kept in zip(image_size, input_size, strict=True)
            )
            return replace(whole, taken=(left, top, width - left, height - top))
        return whole

    @property
    def margin(self) -> tuple[int, int]:
        return (self.input_size[0] - self.filled_size[0]) // 2, (self.input_size[1] - self.filled_size[1]) // 2

    def boxes(self, boxes: Boxes) -> Boxes:
        """From shares of the image to shares of the input. What a crop cuts off is no longer there to be found."""
        low, high = np.tile(self.taken[:2], 2), np.tile(self.taken[2:], 2)
        shares = (boxes.corners * np.tile(self.image_size, 2) - low) / (high - low)
        is_cropped = any(self.taken[:2])
        shares = shares.clip(0, 1) if is_cropped else shares
        corners = (shares * np.tile(self.filled_size, 2) + np.tile(self.margin, 2)) / np.tile(self.input_size, 2)
        placed = replace(boxes, corners=corners)
        return placed.take((shares[:, 2:] > shares[:, :2]).all(axis=1)) if is_cropped else placed

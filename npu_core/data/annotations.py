"""Labels that belong to places in an image: boxes and masks."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from npu_core.data.source import Array

VOID = 255
"""In a mask, a pixel that has no label and is not judged, as in Pascal VOC and Cityscapes."""


@dataclass(frozen=True, eq=False)
class Boxes:
    """The objects in one image, whether labelled or detected."""

    corners: Array
    """Left, top, right and bottom, as shares of the width and the height."""
    classes: Array
    scores: Array
    crowds: Array
    """COCO's regions of many objects, in which a detection is neither right nor wrong."""

    @classmethod
    def of(cls, corners: ArrayLike, classes: ArrayLike, scores: ArrayLike = 1.0, crowds: ArrayLike = False) -> "Boxes":
        indices = np.asarray(classes, np.int64).reshape(-1)
        return cls(
            np.asarray(corners, np.float64).reshape(len(indices), 4),
            indices,
            np.broadcast_to(np.asarray(scores, np.float64), indices.shape),
            np.broadcast_to(np.asarray(crowds, bool), indices.shape),
        )

    def __len__(self) -> int:
        return len(self.classes)

    def take(self, chosen: Array | slice) -> "Boxes":
        return Boxes(self.corners[chosen], self.classes[chosen], self.scores[chosen], self.crowds[chosen])


def corners_of(centres_and_sizes: Array) -> Array:
    centres, halves = centres_and_sizes[..., :2], centres_and_sizes[..., 2:4] / 2
    return np.concatenate([centres - halves, centres + halves], axis=-1)

"""COCO's average precision: detections are matched to objects at ten overlaps, and precision is read at 101 recalls."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from npu_core.data.annotations import Boxes
from npu_core.graph import Array

OVERLAPS = np.linspace(0.5, 0.95, 10)
_RECALLS = np.linspace(0, 1, 101)


def areas(corners: Array) -> Array:
    area: Array = (corners[..., 2] - corners[..., 0]) * (corners[..., 3] - corners[..., 1])
    return area


def intersections(first: Array, second: Array) -> Array:
    """The area that each box of `first` shares with each box of `second`."""
    sides = np.minimum(first[:, None, 2:], second[:, 2:]) - np.maximum(first[:, None, :2], second[:, :2])
    shared: Array = sides[..., 0].clip(0) * sides[..., 1].clip(0)
    return shared


def overlaps(found: Boxes, truth: Boxes) -> Array:
    """Intersection over union, or for a crowd over the detection's own area. Zero between different classes."""
    shared, own = intersections(found.corners, truth.corners), areas(found.corners)[:, None]
    whole = np.where(truth.crowds, own, own + areas(truth.corners) - shared)
    fits: Array = shared / np.maximum(whole, 1e-30) * (found.classes[:, None] == truth.classes)
    return fits


@dataclass(frozen=True)
class Matches:
    """One image's detections, best first, against its objects."""

    classes: Array
    scores: Array
    hits: Array
    """By overlap and detection."""
    misses: Array
    """Likewise. A detection in a crowd is neither."""
    objects: Array
    """The class of each labelled object."""


def match(found: Boxes, truth: Boxes, fits: Array) -> Matches:
    """Each detection, best first, takes the free object that it fits best. `fits` is by detection and object."""
    hits = np.zeros((len(OVERLAPS), len(found)), bool)
    single = fits[:, ~truth.crowds][:, ::-1]  # as in COCO's own code, the later of two equal fits wins
    taken = np.zeros((len(OVERLAPS), single.shape[1]), bool)
    for index in np.flatnonzero(single.max(axis=1, initial=0) >= OVERLAPS[0]):
        free = np.where(taken, 0, single[index])
        hits[:, index] = hit = free.max(axis=1) >= OVERLAPS
        taken[hit, free[hit].argmax(axis=1)] = True
    in_crowd = fits[:, truth.crowds].max(axis=1, initial=0) >= OVERLAPS[:, None]
    return Matches(found.classes, found.scores, hits, ~hits & ~in_crowd, truth.classes[~truth.crowds])


class PrecisionTable:
    """The matches of all images, ranked within each class. With `pooled`, all classes are ranked as one."""

    def __init__(self, images: Sequence[Matches], *, pooled: bool = False) -> None:
        self.images = len(images)
        classes, scores, objects = (
            np.concatenate([getattr(image, name) for image in images]) for name in ("classes", "scores", "objects")
        )
        hits, misses = (np.concatenate([getattr(i, name) for i in images], axis=1) for name in ("hits", "misses"))
        found_in = np.repeat(np.arange(self.images), [len(image.classes) for image in images])
        labelled_in = np.repeat(np.arange(self.images), [len(image.objects) for image in images])
        if pooled:
            classes, objects = np.zeros_like(classes), np.zeros_like(objects)
        self.classes, self.objects = np.unique(objects, return_counts=True)
        order, self._ranked = np.argsort(-scores, kind="stable"), []
        for label in self.classes:
            own = order[classes[order] == label]
            own = own[: np.flatnonzero(hits[:, own].any(axis=0)).max(initial=-1) + 1]  # the rest change nothing
            self._ranked.append((found_in[own], hits[:, own], misses[:, own], labelled_in[objects == label]))

    def by_class(self, weights: Array) -> Array:
        """Average precision in per cent, by class and overlap. NaN for a class whose images all weigh nothing."""
        table = np.full((len(self.classes), len(OVERLAPS)), np.nan)
        for row, (found_in, hits, misses, labelled_in) in zip(table, self._ranked, strict=True):
            if objects := weights[labelled_in].sum():
                right, wrong = (np.cumsum(marks * weights[found_in], axis=1) for marks in (hits, misses))
                precision = right / np.maximum(right + wrong, 1e-30)
                best_from_here = np.maximum.accumulate(precision[:, ::-1], axis=1)[:, ::-1]
                recalls_reached = np.diff(_RECALLS.searchsorted(right / objects, "right"), axis=1, prepend=0)
                row[:] = 100 * (best_from_here * recalls_reached).sum(axis=1) / len(_RECALLS)
        return table

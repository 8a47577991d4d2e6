"""Semantic segmentation: a class for each pixel."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from npu_core.data.annotations import VOID
from npu_core.graph import Array
from npu_core.support.errors import InputError
from npu_core.support.metrics import MASKS, MEAN_IOU, TOP1, Metric
from npu_core.tasks.chance import doubt_classes
from npu_core.tasks.decisions import DecisionComparer, Decoder
from npu_core.tasks.fidelity import Closeness, Comparer
from npu_core.tasks.outputs import without_ones
from npu_core.tasks.ranking import mean_of_known
from npu_core.tasks.score import PartScore, Score, Scorecard
from npu_core.tasks.task import Batch, Task

_PAIR = 1 << 16
Confusion = tuple[Array, Array]
"""For one image, each pair of label and answer that occurs, as label × _PAIR + answer, and its count of pixels."""


class Segment(Task):
    """IoU is of all the pixels of the data, and its mean is over the classes that are labelled or answered."""

    name = "segment"
    metrics = (MEAN_IOU, TOP1)

    def __init__(self, decoder: Decoder, size: tuple[int, int]) -> None:
        """`size` is the height and the width of the output's map."""
        super().__init__([decoder.output])
        self.decoder, self.size = decoder, size

    def tally(self, batch: Batch) -> list[Confusion]:
        answers = self.decoder.answers(batch.outputs[0]).reshape(-1, *self.size)
        labels = self._indices(np.asarray(batch.truth))
        for axis in (1, 2):  # a coarse map is enlarged to the mask
            have, want = answers.shape[axis], labels.shape[axis]
            answers = answers.take((2 * np.arange(want) + 1) * have // (2 * want), axis)
        return _confusions(labels, answers)

    def _indices(self, truth: Array) -> Array:
        """By sample, row and column; negative where there is no label."""
        truth, classes = truth.reshape(len(truth), *without_ones(truth.shape[1:])), self.decoder.classes
        if truth.ndim == 4:
            truth = truth.argmax(axis=1 if self.decoder.channels_first and truth.shape[1] == classes else 3)
        labels = np.rint(truth).astype(np.int64)
        if classes is None or classes <= VOID:
            labels[labels == VOID] = -1
        if classes and labels.max() >= classes:
            raise InputError(
                f"A mask has the value {labels.max()}, but the model has {classes} classes. "
                f"Store each pixel's class index, and {VOID} where it has none."
            )
        return labels

    def score(self, tallies: Sequence[list[Confusion]]) -> Scorecard:
        pixels = _Pixels([image for tally in tallies for image in tally])
        ones = np.ones(pixels.images)
        by_class = pixels.iou(ones)
        images = np.bincount(np.unique(pixels.labels * pixels.images + pixels.image) // pixels.images)
        parts = {int(c): PartScore({MEAN_IOU.name: by_class[c]}, int(images[c])) for c in images.nonzero()[0]}
        scores = (pixels.mean_iou(MEAN_IOU), Score.bootstrapped(TOP1, pixels.accuracy, pixels.images))
        doubt, blames_labels = doubt_classes(pixels.labels, pixels.answers, pixels.counts)
        if doubt and not pixels.labels.any():
            doubt += f" In an array of masks, {VOID} marks a pixel without a label, so store the foreground as 1."
        return Scorecard(scores, int(pixels.counts.sum()), 0.0, parts, doubt, blames_labels)

    def comparer(self) -> Comparer:
        return _MaskComparer(self.decoder)


def _confusions(labels: Array, answers: Array) -> list[Confusion]:
    pairs = labels * _PAIR + answers.clip(0, _PAIR - 1)
    return [np.unique(image[image >= 0], return_counts=True) for image in pairs]


class _Pixels:
    def __init__(self, confusions: Sequence[Confusion]) -> None:
        pairs, self.counts = (np.concatenate(parts) for parts in zip(*confusions, strict=True))
        if not len(pairs):
            raise InputError(f"No pixel of the masks has a label: all are {VOID}, which marks pixels that have none.")
        self.images, (self.labels, self.answers) = len(confusions), np.divmod(pairs, _PAIR)
        self.image = np.repeat(np.arange(self.images), [len(counts) for _, counts in confusions])

    def iou(self, weights: Array) -> Array:
        counts, size = self.counts * weights[self.image], int(max(self.labels.max(), self.answers.max())) + 1
        shared = np.bincount(self.labels, counts * (self.labels == self.answers), size)
        union = np.bincount(self.labels, counts, size) + np.bincount(self.answers, counts, size) - shared
        iou: Array = 100 * shared / np.where(union > 0, union, np.nan)
        return iou

    def mean_iou(self, metric: Metric) -> Score:
        return Score.bootstrapped(metric, lambda weights: mean_of_known(self.iou(weights)), self.images)

    def accuracy(self, weights: Array) -> float:
        counts = self.counts * weights[self.image]
        return float(100 * counts @ (self.labels == self.answers) / max(counts.sum(), 1))


class _MaskComparer(DecisionComparer):
    floor = 90.0  # every object has an edge that may move

    def __init__(self, decoder: Decoder) -> None:
        super().__init__(decoder)
        self._confusions: list[Confusion] = []

    def add(self, outputs: Sequence[Array], original: Sequence[Array]) -> None:
        super().add(outputs, original)
        self._confusions += _confusions(self._decoder.answers(original[0]), self._decoder.answers(outputs[0]))

    def closeness(self) -> Closeness:
        pixels = _Pixels(self._confusions)
        return replace(super().closeness(), score=pixels.mean_iou(MASKS), cases=int(pixels.counts.sum()))

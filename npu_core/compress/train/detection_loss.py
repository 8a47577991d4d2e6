"""The distillation loss for a detector: its class scores, and the boxes of the cells that hold an object.

Scores are compared as Bernoulli probabilities and a box's edges as normal distributions, so both are in nats. The sum
is taken for each expected object, and rare classes count for more, as they do in mean average precision.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from npu_core.compress.float_model.kernels import Floats
from npu_core.compress.parameters import CompressionParameters
from npu_core.compress.train.losses import random_signs
from npu_core.tasks.heads import OutputPart

_LEAST_SCORE, _MOST_SCORE = np.float32(1e-12), np.float32(1 - 1e-3)
_CLASS_PRIOR = 2.0  # times the mean class's objects, which every class is taken to have besides its own
_EDGES = np.array([2, 2, 0.5, 0.5], np.float32)  # Σ edge error² from the errors in centre and size


@dataclass(frozen=True)
class DetectionDivergence:
    """For heads that give each cell a decoded box, as a centre and a size, and a probability for each class."""

    boxes: OutputPart
    scores: OutputPart
    temperature: float
    box_tolerance: float
    class_weights: Floats
    least_size: float
    """Smaller boxes count as if they had this size, or their relative errors would outweigh all others."""

    @classmethod
    def fitted(
        cls, boxes: OutputPart, scores: OutputPart, outputs: Sequence[Floats], parameters: CompressionParameters
    ) -> DetectionDivergence:
        chances = cells(outputs, scores)
        objects = chances.sum(axis=1).mean(axis=0) + 1e-9
        weights = 1 / (objects + _CLASS_PRIOR * objects.mean())
        size = np.average(np.abs(cells(outputs, boxes)[..., 2:]).mean(axis=-1), weights=chances.max(axis=-1) + 1e-12)
        settings = parameters.detection_temperature, parameters.box_tolerance
        return cls(boxes, scores, *settings, weights / (weights @ objects), float(size) / 4 + 1e-9)

    def compare(self, outputs: Sequence[Floats], targets: Sequence[Floats]) -> tuple[float, list[Floats]]:
        (ours, slope), (theirs, _) = self._softened(outputs), self._softened(targets)
        nats = theirs * np.log(theirs / ours) + (1 - theirs) * np.log((1 - theirs) / (1 - ours))
        error = cells(outputs, self.boxes) - cells(targets, self.boxes)
        weighed = error * self._box_precisions(targets)
        loss = self.temperature * float((nats @ self.class_weights).sum()) + float(np.vdot(weighed, error)) / 2
        return loss, self._placed(outputs, weighed, (ours - theirs) * self.class_weights * slope)

    def probes(self, outputs: Sequence[Floats], random: np.random.Generator) -> list[Floats]:
        chances, slope = self._softened(outputs)
        for_scores = chances * (1 - chances) * self.class_weights / np.float32(self.temperature)
        for_boxes = self._box_precisions(outputs)
        # A crowded picture would stand for a great many, so each is moved halfway to the mean weight.
        objects = (cells(outputs, self.scores) @ self.class_weights).sum(axis=1)
        evening = np.sqrt(2 / (1 + objects))[:, None, None]
        boxes, scores = (np.sqrt(x) * evening * random_signs(x.shape, random) for x in (for_boxes, for_scores))
        return self._placed(outputs, boxes, scores * slope)

    def _softened(self, outputs: Sequence[Floats]) -> tuple[Floats, Floats]:
        """The scores at the temperature, and the slope of their logits."""
        scores = np.clip(cells(outputs, self.scores), _LEAST_SCORE, _MOST_SCORE)
        odds = np.exp(np.log(scores / (1 - scores)) / np.float32(self.temperature))
        return odds / (1 + odds), 1 / (scores * (1 - scores))

    def _box_precisions(self, outputs: Sequence[Floats]) -> Floats:
        sizes = np.maximum(cells(outputs, self.boxes)[..., [2, 3, 2, 3]], np.float32(self.least_size))
        weights = cells(outputs, self.scores) @ self.class_weights
        return np.asarray(weights[..., None] * _EDGES / np.square(np.float32(self.box_tolerance) * sizes))

    def _placed(self, outputs: Sequence[Floats], boxes: Floats, scores: Floats) -> list[Floats]:
        gradients = [np.zeros_like(output) for output in outputs]
        for part, values in ((self.boxes, boxes), (self.scores, scores)):
            view = _view(gradients, part)
            view[:] = values.reshape(view.shape)
        return gradients


def _view(outputs: Sequence[Floats], part: OutputPart) -> Floats:
    return np.moveaxis(outputs[part.output], part.axis + 1, -1)[..., part.start : part.stop]


def cells(outputs: Sequence[Floats], part: OutputPart) -> Floats:
    """A part as [samples, cells, values]."""
    view = _view(outputs, part)
    return view.reshape(len(view), -1, view.shape[-1])

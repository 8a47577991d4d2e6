"""What every detector's head offers, and the steps that heads share."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from operator import is_
from typing import ClassVar, Literal

import numpy as np

from npu_core.data.annotations import Boxes
from npu_core.data.geometry import image_layout
from npu_core.graph import Array, Graph
from npu_core.support.errors import InputError
from npu_core.tasks.average_precision import areas, intersections, overlaps
from npu_core.tasks.decisions import sigmoid

#: As detectors are evaluated on COCO: nearly every candidate counts, and each image keeps its 100 best.
LEAST_SCORE, SUPPRESSION_OVERLAP, MOST_DETECTIONS = 0.001, 0.7, 100
_MOST_CANDIDATES = 1000


@dataclass(frozen=True)
class OutputPart:
    """A stretch of one output, along one axis of the tensor's own shape."""

    output: int
    axis: int
    start: int
    stop: int
    role: Literal["boxes", "objectness", "scores"]

    def rows(self, outputs: Sequence[Array]) -> Array:
        """Of one sample's outputs, with a row for each candidate."""
        values = np.moveaxis(outputs[self.output], self.axis, -1)[..., self.start : self.stop]
        return values.reshape(-1, self.stop - self.start)


class Head(ABC):
    """Decodes a detector's outputs. It is made from the graph, and refuses one whose outputs it cannot decode."""

    name: ClassVar[str]
    expects: ClassVar[str]
    """The outputs that it decodes, in words."""
    has_boxes: ClassVar[bool] = True
    confident: ClassVar[float] = 0.25
    """The score from which an application would act on a detection."""
    parts: tuple[OutputPart, ...] = ()
    classes: int | None = None

    def __init__(self, graph: Graph) -> None:
        self.shapes = [tuple(tensor.shape) for tensor in graph.outputs]
        self._input = tuple(graph.inputs[0].shape)
        self._recent: list[tuple[Sequence[Array], list[Boxes]]] = []

    @property
    def input_size(self) -> Array:
        """The input's width and height, twice, to divide a box's four numbers by."""
        if (layout := image_layout(self._input)) is None:
            raise InputError(f"A detector takes an image, but the model's input has shape {list(self._input)}.")
        return np.array([layout.width, layout.height] * 2, np.float64)

    def refusal(self) -> InputError:
        shapes = ", ".join(str(list(shape)) for shape in self.shapes)
        return InputError(f"--head {self.name} decodes {self.expects}, but the model's outputs are {shapes}.")

    @abstractmethod
    def decode(self, outputs: Sequence[Array]) -> Boxes:
        """The detections in one sample's real-valued outputs, best first."""

    def detections(self, outputs: Sequence[Array]) -> list[Boxes]:
        """For each sample of a batch. Accuracy and fidelity ask for the same two batches in turn, so those are kept."""
        found = next((found for arrays, found in self._recent if all(map(is_, arrays, outputs))), None)
        if found is None:
            found = [self.decode(sample) for sample in zip(*outputs, strict=True)]
            self._recent = [*self._recent[-1:], (tuple(outputs), found)]
        return found

    def fits(self, found: Boxes, truth: Boxes) -> Array:
        """How well each detection fits each object, from 0 to 1."""
        return overlaps(found, truth)

    def in_shares(self, boxes: Array) -> Array:
        """A dense head's centres and sizes as shares of the input. Its candidates cover the image, so pixels show."""
        return boxes / self.input_size if np.median(boxes[:, :2]) > 2 else boxes


def as_probabilities(scores: Array) -> Array:
    """Heads give probabilities, percentages, or logits where the sigmoid is left to the firmware."""
    if scores.min() < -0.5:
        return sigmoid(scores)
    return scores / 100 if scores.max() > 1.5 else scores


def suppressed(corners: Array, scores: Array) -> Boxes:
    """Non-maximum suppression within each class, of a table of scores by candidate and class."""
    places, classes = np.nonzero(scores > LEAST_SCORE)
    best = np.argsort(-scores[places, classes], kind="stable")[:_MOST_CANDIDATES]
    found = Boxes.of(corners[places[best]], classes[best], scores[places[best], classes[best]])
    sizes, alive, kept = areas(found.corners), np.ones(len(found), bool), list[int]()
    while alive.any() and len(kept) < MOST_DETECTIONS:
        kept.append(index := int(alive.argmax()))
        rivals = np.flatnonzero(alive & (found.classes == found.classes[index]))
        shared = intersections(found.corners[index : index + 1], found.corners[rivals])[0]
        alive[rivals[shared > SUPPRESSION_OVERLAP * (sizes[index] + sizes[rivals] - shared)]] = False
        alive[index] = False
    return found.take(np.array(kept, np.int64))


def best_first(found: Boxes) -> Boxes:
    return found.take(np.argsort(-found.scores, kind="stable")[:MOST_DETECTIONS])

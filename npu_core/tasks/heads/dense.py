"""Heads whose outputs are a table with a row for each candidate: a box, perhaps an objectness, and class scores."""

import math
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from npu_core.data.annotations import Boxes, corners_of
from npu_core.graph import Array, Graph
from npu_core.tasks.heads.head import Head, OutputPart, as_probabilities, suppressed

_STRIDES = ((8, 16, 32), (8, 16, 32, 64), (4, 8, 16, 32), (16, 32))


class DenseHead(Head):
    """The table may lie either way round, and its boxes may be an output of their own."""

    has_objectness: ClassVar[bool]
    anchors: ClassVar[tuple[int, ...]] = (1,)
    """How many candidates a cell of the grid may have."""

    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        sizes = [math.prod(shape) for shape in self.shapes]
        shared = set.intersection(*(set(shape) for shape in self.shapes)) - {1}
        if not shared or len(sizes) > 3 or any(sum(size > 1 for size in shape) > 2 for shape in self.shapes):
            raise self.refusal()
        # A small input with many classes has fewer candidates than columns, so the grid decides where it can.
        self.candidates = max(shared, key=lambda count: (self.strides(count) is not None, count))
        widths = [size // self.candidates for size in sizes]
        order = sorted(range(len(sizes)), key=lambda output: widths[output] != 4)
        self.classes = sum(widths) - 4 - self.has_objectness
        if self.classes < 1 or widths[order[0]] < 4:
            raise self.refusal()
        ends = {"boxes": 4, "objectness": 4 + self.has_objectness, "scores": sum(widths)}
        parts, column = [], 0
        for output in order:
            shape, first = self.shapes[output], column
            axis = max(axis for axis, size in enumerate(shape) if size == widths[output])
            for role in ("boxes", "objectness", "scores"):
                if (stop := min(ends[role], first + widths[output])) > column:
                    parts.append(OutputPart(output, axis, column - first, stop - first, role))
                    column = stop
        self.parts = tuple(parts)

    def strides(self, candidates: int) -> tuple[int, ...] | None:
        """Those of the feature pyramid that has this many candidates, if a usual one does."""
        width, height = self.input_size[:2]
        for strides in _STRIDES:
            cells = sum(math.ceil(width / stride) * math.ceil(height / stride) for stride in strides)
            if candidates in (cells * count for count in self.anchors):
                return strides
        return None

    def boxes(self, values: Array) -> Array:
        """Centres and sizes as shares of the input."""
        return self.in_shares(values)

    def decode(self, outputs: Sequence[Array]) -> Boxes:
        table = np.concatenate([part.rows(outputs) for part in self.parts], axis=1)
        scores = as_probabilities(table[:, 4:])
        scores = scores[:, :1] * scores[:, 1:] if self.has_objectness else scores
        return suppressed(corners_of(self.boxes(table[:, :4].astype(np.float64))), scores)

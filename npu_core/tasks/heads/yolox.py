"""The head of YOLOX."""

import math

import numpy as np

from npu_core.graph import Array, Graph
from npu_core.tasks.heads.dense import DenseHead

_MOST_LOG_SIZE = 10.0


class YoloX(DenseHead):
    """Each cell of each level gives an offset and a log size in strides, unless the model decodes those itself."""

    name = "yolox"
    expects = "a table with 5 + classes values for each cell of grids whose strides are 8, 16 and 32"
    has_objectness = True

    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        if (strides := self.strides(self.candidates)) is None:
            raise self.refusal()
        width, height = self.input_size[:2]
        self._cells = np.array(
            [
                (column, row, stride)
                for stride in strides
                for row in range(math.ceil(height / stride))
                for column in range(math.ceil(width / stride))
            ],
            np.float64,
        )

    def boxes(self, values: Array) -> Array:
        places, strides = self._cells[:, :2], self._cells[:, 2:]
        in_shares, own_cells = self.in_shares(values), (places + 0.5) * strides / self.input_size[:2]
        if np.median(np.abs(in_shares[:, :2] - own_cells)) < 0.1:  # decoded centres lie by their cells
            return in_shares
        pixels = np.concatenate([values[:, :2] + places, np.exp(values[:, 2:].clip(max=_MOST_LOG_SIZE))], axis=1)
        boxes: Array = pixels * strides / self.input_size
        return boxes

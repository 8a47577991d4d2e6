"""The user's own decoding function."""

from collections.abc import Sequence

import numpy as np

from npu_core.data.annotations import Boxes
from npu_core.graph import Array, Graph
from npu_core.support.errors import InputError
from npu_core.tasks.heads.head import Head, best_first
from npu_core.tasks.user_code import UserFunction

_ROWS = "rows of left, top, right and bottom in the input's pixels, a score from 0 to 1, and a class"


class CustomHead(Head):
    """The function takes one sample's outputs and gives its final detections."""

    def __init__(self, graph: Graph, function: UserFunction) -> None:
        super().__init__(graph)
        self._function = function

    def decode(self, outputs: Sequence[Array]) -> Boxes:
        result = self._function([output.copy() for output in outputs])
        try:
            rows = np.asarray(result, np.float64)
            rows = rows.reshape(0, 6) if rows.size == 0 else rows
        except (TypeError, ValueError):
            rows = np.zeros(0)
        if rows.shape[1:] != (6,) or not np.isfinite(rows).all() or (rows[:, 5] % 1).any() or (rows[:, 4] > 1.01).any():
            raise InputError(f"{self._function.name} must give {_ROWS}, not {result!r:.120}.")
        return best_first(Boxes.of(rows[:, :4] / self.input_size, rows[:, 5], rows[:, 4]))

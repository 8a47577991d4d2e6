"""The head of Edge Impulse's FOMO, which finds the centres of objects and not their boxes."""

from collections.abc import Sequence

import numpy as np

from npu_core.data.annotations import Boxes
from npu_core.graph import Array, Graph
from npu_core.tasks.decisions import Decoder
from npu_core.tasks.heads.head import Head, OutputPart, best_first
from npu_core.tasks.outputs import describe_outputs


class Fomo(Head):
    """Each cell of a grid has a score for the background and for each class. Confident neighbours are one object."""

    name = "fomo"
    expects = "one grid of height, width and 1 + classes"
    has_boxes = False
    confident = 0.5

    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        shape = self.shapes[0]
        if len(self.shapes) != 1 or len(shape) != 4 or min(shape[1:]) < 2:
            raise self.refusal()
        self.classes, self._grid = shape[3] - 1, shape[1:]
        self.parts = (OutputPart(0, 3, 0, shape[3], "scores"),)
        self._decoder = Decoder(describe_outputs(graph)[0], shape[3])

    def decode(self, outputs: Sequence[Array]) -> Boxes:
        from scipy import ndimage

        scores = self._decoder.probabilities(outputs[0][None]).reshape(self._grid)[..., 1:]
        neighbours = np.zeros((3, 3, 3), bool)
        neighbours[..., 1] = True  # within one class
        blobs = ndimage.find_objects(ndimage.label(scores >= self.confident, neighbours)[0])
        corners = [(columns.start, rows.start, columns.stop, rows.stop) for rows, columns, _ in blobs]
        shares = np.reshape(corners, (-1, 4)) / np.tile(self._grid[1::-1], 2)
        return best_first(Boxes.of(shares, [blob[2].start for blob in blobs], [scores[blob].max() for blob in blobs]))

    def fits(self, found: Boxes, truth: Boxes) -> Array:
        """Nearly 1 where the centre lies in the object's box, widened by half a cell, and more the nearer it is."""
        centres, middles = ((boxes.corners[:, :2] + boxes.corners[:, 2:]) / 2 for boxes in (found, truth))
        reach = (truth.corners[:, 2:] - truth.corners[:, :2] + 1 / np.array(self._grid[1::-1])) / 2
        distances = np.abs(centres[:, None] - middles)
        is_inside = (distances <= reach + 1e-9).all(axis=2) & (found.classes[:, None] == truth.classes)
        fits: Array = is_inside * (1 - 0.01 * distances.sum(axis=2))
        return fits

"""The cycles of one tile of a node, scaled from those of the whole node."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from npu_core.graph import Array
from npu_core.graph.operators import CONVOLUTIONS, NPU_ELEMENTWISE
from npu_core.schedule.layout import BRICK_DEPTH
from npu_core.schedule.slices import extents
from npu_core.schedule.tiling.choices import Choices
from npu_core.schedule.tiling.costs import GraphCosts, NodeCost
from npu_core.schedule.tiling.nodes import AXES, CHANNELS, COLUMNS, ROWS, Node


class Timing(NamedTuple):
    """The cycles of one tile with and without a buffer for its weights, for each choice of tiling."""

    buffered_cycles: Array
    unbuffered_cycles: Array
    buffer_bytes: Array
    """The room that its weights need, or they are fetched again for every block."""


def tile_timing(
    node: Node, cost: NodeCost, costs: GraphCosts, choices: Choices, sizes: Sequence[Any], in_chain: Array
) -> Timing:
    """The timing of a tile of these `sizes`. Where it is `in_chain`, a cascade runs it row by row."""
    whole, parameters = extents(node.output) if node.accesses else sizes, costs.parameters
    depth = sizes[CHANNELS] / whole[CHANNELS]
    work: Array | float = cost.cycles * math.prod(sizes) / math.prod(whole)
    for axis in (ROWS, COLUMNS) if node.kind in CONVOLUTIONS else ():
        work = work * (_in_pairs(sizes[axis]) / _in_pairs(whole[axis]))
    for axis in AXES:
        work = work * np.where(sizes[axis] < whole[axis], choices.fill[axis], 1)
    work = np.maximum(work, cost.pass_cycles * depth * np.where(in_chain, np.ceil(sizes[ROWS] / 2), 1))
    work = np.maximum(work, cost.cycles * (choices.pace * choices.fill).prod(axis=0))
    pixels = sizes[ROWS] * sizes[COLUMNS]
    if node.kind not in NPU_ELEMENTWISE:
        narrow = choices.tiled & (sizes[COLUMNS] < min(whole[COLUMNS], parameters.narrow_columns))
        # The first block's way in and the last one's way out overlap with nothing.
        ends = (
            np.minimum(pixels, costs.block_pixels) * BRICK_DEPTH * costs.cycles_per_copied_byte
            + parameters.latency_cycles
        )
        work = work * np.where(narrow, parameters.narrow_slowdown, 1) + ends * cost.steps * choices.tiled
    weights = cost.weight_bytes * depth * (costs.cycles_per_weight_byte > 0)
    fetch = weights * costs.cycles_per_weight_byte
    unbuffered = np.maximum(work, fetch * np.where(in_chain, sizes[ROWS], np.ceil(pixels / costs.block_pixels)))
    buffer = weights * np.where(in_chain, 1, np.minimum(BRICK_DEPTH / sizes[CHANNELS], 1))
    buffered = np.maximum(work + buffer * costs.cycles_per_weight_byte / 2, fetch)
    return Timing(np.minimum(buffered, unbuffered), unbuffered, buffer * (buffered < unbuffered))


def _in_pairs(size: Any) -> Any:
    """The MAC array computes 2 × 2 pixels at a time, so an odd length costs this much more."""
    return (size + size % 2) / size

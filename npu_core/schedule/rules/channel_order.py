"""Channels sorted by the size of their weights.

The weight encoder picks a code for each stretch of its stream, so a stretch of like weights takes fewer bits than a
mixed one. Sums of integers are the same in any order.

    x ─ CONV_2D ─ DEPTHWISE ─ CONV_2D ─ y          x ─ CONV_2D (rows sorted) ─ DEPTHWISE ─ CONV_2D (columns sorted) ─ y
"""

from collections import defaultdict

import numpy as np

from npu_core.graph import Array
from npu_core.graph.operators import WEIGHTED
from npu_core.schedule.rewriter.channel_groups import Channels, Group
from npu_core.schedule.rewriter.rule import Edit, GraphRule, RewriteContext, require

_LEAST_WEIGHTS = 2048


def _plan(context: RewriteContext) -> list[Edit]:
    channels = Channels(context)
    profiles: defaultdict[Group, list[tuple[int, Array]]] = defaultdict(list)
    for operator, layer in channels.layers.items():
        if layer.mixes:
            sizes = np.abs(layer.weights).mean(axis=1, dtype=np.float32)
            for tensor, axis in ((operator.output, 1), (layer.x, 0)):
                profiles[channels.groups[tensor]].append((layer.weights.size, np.log2(sizes.mean(axis) + 0.5)))
    orders = {
        group: _order(found)
        for group, found in profiles.items()
        if not group.is_fixed and group.channels > 8 and sum(count for count, _ in found) >= _LEAST_WEIGHTS
    }
    orders = {group: order for group, order in orders.items() if (np.diff(order) != 1).any()}
    require(orders, "no channels are free to move")
    return [Edit(channels.select(orders, {})[0], f"channels of {len(orders)} tensors sorted")]


def _order(profiles: list[tuple[int, Array]]) -> Array:
    """One order must serve every layer that touches the channels: the direction in which they differ most."""
    spread = np.stack([np.sqrt(count) * (sizes - sizes.mean()) for count, sizes in profiles]).astype(np.float64)
    direction = np.linalg.svd(spread, full_matrices=False)[2][0]
    direction *= np.sign(direction[np.abs(direction).argmax()])
    return np.argsort(direction.round(6), kind="stable")


RULE = GraphRule("channel_order", "Like weights lie together and encode smaller", WEIGHTED, _plan, separable=False)

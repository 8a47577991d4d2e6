"""Channels that are constant, or that nothing reads, removed.

Training with weight decay leaves channels that no input can lift above their RELU. Bounds on every channel, carried
forward from the full range of the input, prove which. A constant that is not zero moves into the next layer's bias.

    x ─ CONV_2D (64) ─ DEPTHWISE (64) ─ CONV_2D ─ y          x ─ CONV_2D (41) ─ DEPTHWISE (41) ─ CONV_2D ─ y
"""

from collections.abc import Mapping

import numpy as np

from npu_core.arithmetic.scaling import quantise_multiplier, rescale
from npu_core.evaluate.layers import activation_range
from npu_core.graph import Array, Operator, Tensor
from npu_core.graph.operators import NPU_POOLS, NPU_UNARY, RESHAPES, RESIZES, WEIGHTED, is_feature_map
from npu_core.graph.options import PADDINGS
from npu_core.hardware.rates import LANES
from npu_core.schedule.rewriter.channel_groups import Channels, Group, Layer
from npu_core.schedule.rewriter.rule import Edit, GraphRule, RewriteContext, require
from npu_core.schedule.rewriter.tables import every_value, is_per_channel, tabulate

Bounds = dict[Tensor, Array]
"""The least and greatest stored value of each channel, [2, channels], of the tensors for which they are known."""

_FEW_PIXELS = 64
_LARGEST_SUM = 2**31 - 1


def _plan(context: RewriteContext) -> list[Edit]:
    channels = Channels(context)
    bounds = _bounds(channels)
    mixing = {op: layer for op, layer in channels.layers.items() if layer.mixes}
    constant = {op: _foldable(op, layer, bounds) for op, layer in mixing.items()}
    reads = {op: layer.weights.any(axis=1) & ~constant[op] for op, layer in mixing.items()}
    live = {group: np.full(group.channels, group.is_fixed) for group in channels.groups.values()}
    # A residual group is read both before and after its last writer, so one sweep may not be enough.
    while _spread(channels, reads, live) or _fill_lanes(live):
        pass
    kept: dict[Group, Array] = {group: np.flatnonzero(mask) for group, mask in live.items() if not mask.all()}
    require(kept, "every channel can vary and is read")
    biases = {}
    for operator, layer in mixing.items():
        folded = constant[operator] & ~live[channels.groups[layer.x]]
        if folded.any():
            steps = _range(layer.x, bounds)[0, folded] - layer.x.q.zero_point
            bias = layer.bias + layer.weights[:, :, folded].sum(axis=1, dtype=np.int64) @ steps
            require(np.abs(bias).max() <= _LARGEST_SUM, "a bias would overflow")
            biases[operator] = bias.astype(layer.bias.dtype)
    removed = sum(group.channels - len(left) for group, left in kept.items())
    return [Edit(channels.select(kept, biases)[0], f"{removed:,} constant or unread channels removed")]


def _spread(channels: Channels, reads: Mapping[Operator, Array], live: Mapping[Group, Array]) -> bool:
    """Mark the channels that live ones are computed from. Says whether any were new."""
    changed = False
    for operator in reversed(list(reads)):
        mask = live[channels.groups[channels.layers[operator].x]]
        wanted = reads[operator][live[channels.groups[operator.output]]].any(axis=0)
        changed |= bool((wanted & ~mask).any())
        mask |= wanted
    return changed


def _fill_lanes(live: Mapping[Group, Array]) -> bool:
    """Keep enough dead channels to fill the MAC array's lanes where that matters more than their weights do.

    A lane costs the same empty, and Vela no longer fuses an activation into a layer of fewer channels than lanes.
    """
    changed = False
    for group, mask in live.items():
        count, pixels = int(mask.sum()), max(tensor.size for tensor in group.tensors) // max(group.channels, 1)
        whole_lanes = pixels > _FEW_PIXELS or group.channels - count < LANES
        wanted = max(count + (-count % LANES if whole_lanes else 0), LANES)
        spare = np.flatnonzero(~mask)[: wanted - count]
        mask[spare] = True
        changed |= bool(spare.size)
    return changed


def _range(tensor: Tensor, bounds: Bounds) -> Array:
    limits = np.iinfo(tensor.dtype)
    return bounds.get(tensor, np.repeat([[limits.min], [limits.max]], tensor.shape[-1], axis=1))


def _sees_zeros(operator: Operator, layer: Layer) -> bool:
    """Whether some windows hold padding or inserted zeros in place of the input."""
    padded = getattr(operator.options, "padding", None) == PADDINGS["SAME"] and layer.weights.shape[1] > 1
    return padded or operator.kind == "TRANSPOSE_CONV"


def _steps(operator: Operator, layer: Layer, bounds: Bounds) -> tuple[Array, Array]:
    low, high = _range(layer.x, bounds) - layer.x.q.zero_point
    return (np.minimum(low, 0), np.maximum(high, 0)) if _sees_zeros(operator, layer) else (low, high)


def _foldable(operator: Operator, layer: Layer, bounds: Bounds) -> Array:
    same: Array = np.equal(*_steps(operator, layer, bounds))
    return same


def _bounds(channels: Channels) -> Bounds:
    bounds: Bounds = {}
    for operator in channels.context.graph.operators:
        if operator in channels.layers:
            bounds[operator.output] = _layer_bounds(operator, channels.layers[operator], bounds)
        elif len(operator.activations) == 1 and (x := operator.activations[0]) in bounds and len(operator.outputs) == 1:
            y, (low, high) = operator.output, bounds[x]
            if not is_feature_map(y) or x.shape[-1:] != y.shape[-1:]:
                continue
            if operator.kind in NPU_POOLS | RESIZES | RESHAPES and x.q == y.q:
                bounds[y] = np.clip(bounds[x], *_clamp(operator))
            elif operator.kind == "PAD" and x.q == y.q:
                bounds[y] = np.stack([np.minimum(low, y.q.zero_point), np.maximum(high, y.q.zero_point)])
            elif operator.kind == "MEAN" and channels.groups[x] is channels.groups[y]:
                zero = (low == x.q.zero_point) & (high == low)
                bounds[y] = np.where(zero, y.q.zero_point, _range(y, bounds))
            elif operator.kind in NPU_UNARY | {"PRELU"} and (low == high).any():
                bounds[y] = _table_bounds(operator, low, high)
    return bounds


def _table_bounds(operator: Operator, low: Array, high: Array) -> Array:
    (x,) = operator.activations
    if x.dtype.itemsize > 1 or not all(tensor is x or is_per_channel(tensor) for tensor in operator.inputs):
        return _range(operator.output, {})
    table, values = tabulate([operator], x, len(low)), every_value(x)[:, None]
    reached = (values >= low) & (values <= high)
    return np.stack(
        [np.where(reached, table, table.max()).min(axis=0), np.where(reached, table, table.min()).max(axis=0)]
    )


def _clamp(operator: Operator) -> tuple[int, int]:
    return activation_range(getattr(operator.options, "fusedActivationFunction", 0), operator.output)


def _layer_bounds(operator: Operator, layer: Layer, bounds: Bounds) -> Array:
    y, (low, high) = operator.output, _steps(operator, layer, bounds)
    plus = np.maximum(layer.weights, 0).sum(axis=1, dtype=np.int32).astype(np.float64)
    minus = layer.weights.sum(axis=1, dtype=np.int32) - plus
    if layer.mixes:
        sums = np.stack([plus @ low + minus @ high, plus @ high + minus @ low]) + layer.bias
    else:
        sums = np.stack([plus[:, 0] * low + minus[:, 0] * high, plus[:, 0] * high + minus[:, 0] * low]) + layer.bias
    factor = layer.x.q.scale * operator.inputs[1].q.scales.astype(np.float64) / y.q.scale
    safe = np.abs(sums).max(axis=0) * np.maximum(2 * factor, 1) < _LARGEST_SUM
    sums = np.where(safe, sums, 0)
    if operator.kind != "FULLY_CONNECTED" and layer.x.dtype == np.int8:
        steps = rescale(sums.astype(np.int64), *quantise_multiplier(factor))
    else:
        # The other kernels each round in their own way, so the bounds allow for all of them.
        slack = np.abs(sums * factor) * 2.0**-14 + np.minimum(factor, 0.5) + 1e-6
        steps = np.floor(sums * factor + 0.5 + slack * [[-1], [1]]).astype(np.int64)
    found: Array = np.where(safe, np.clip(steps + y.q.zero_point, *_clamp(operator)), _range(y, {}))
    return found


RULE = GraphRule(
    "dead_channels",
    "Channels that cannot affect the result are neither computed nor stored",
    WEIGHTED,
    _plan,
    separable=False,
)

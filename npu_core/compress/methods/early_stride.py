"""Lower resolution: a stride taken earlier, so that the layers after it compute every other row or column.

    x ─ DEPTHWISE ─ CONV_2D ─ DEPTHWISE (stride 2) ─ y          x ─ DEPTHWISE (stride 2) ─ CONV_2D ─ DEPTHWISE ─ y
    x ─ DEPTHWISE ─ CONV_2D ─ MEAN ─ y                          x ─ DEPTHWISE (stride 2) ─ CONV_2D ─ MEAN ─ y

A tap that falls between two of the rows that are left is shared between them. Fine-tuning does the rest.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from npu_core.compress.float_model.layer import FloatLayer
from npu_core.compress.float_model.network import FloatModel
from npu_core.compress.float_model.nodes import reduced_axes
from npu_core.compress.parameters import Method
from npu_core.graph import Array, Operator
from npu_core.graph.operators import NPU_BINARY, NPU_UNARY
from npu_core.graph.options import PADDINGS
from npu_core.graph.window import same_padding
from npu_core.support.integers import ceil_div

_STRIDES = {1: "strideH", 2: "strideW"}
_DILATIONS = {1: "dilationHFactor", 2: "dilationWFactor"}
_FILTERS = {1: "filterHeight", 2: "filterWidth"}
_LEAST_LENGTH = 4


@dataclass(frozen=True)
class EarlyStride:
    """The change that halves one axis, from the operator at position `start` on."""

    start: int
    axis: int
    method = Method.EARLY_STRIDE

    def apply(self, network: FloatModel, _: object) -> None:
        advance_stride(network, self)


def possible_early_strides(network: FloatModel) -> list[EarlyStride]:
    every = (EarlyStride(start, axis) for start in range(len(network.graph.operators)) for axis in _STRIDES)
    return [change for change in every if _affected(network, change)]


def _convolutions(network: FloatModel, axis: int) -> dict[Operator, FloatLayer]:
    alone = {layer.operators[0]: layer for layer in network.layers if len(layer.operators) == 1}
    return {
        operator: layer
        for operator, layer in alone.items()
        if operator.kind in ("CONV_2D", "DEPTHWISE_CONV_2D")
        and getattr(operator.options, _DILATIONS[axis]) == 1
        and (operator.options.padding == PADDINGS["SAME"] or layer.taps == 1)
    }


def _affected(network: FloatModel, change: EarlyStride) -> tuple[list[Operator], list[Operator]] | None:
    """The operators whose outputs shrink, and those that read them and keep their own size."""
    graph, axis, convolutions = network.graph, change.axis, _convolutions(network, change.axis)
    first = graph.operators[change.start]
    if first not in convolutions or _stride(first, axis) > 1 or first.inputs[1].shape[axis] == 1:
        return None
    length, inside, ends, halved = first.output.shape[axis], [first], [], {first.output}
    for operator in graph.operators[change.start + 1 :]:
        if halved.isdisjoint(operator.inputs):
            continue
        stride = _stride(operator, axis) if operator in convolutions else 0
        if stride == 2 or _averages_all(operator, axis):
            ends.append(operator)
        elif stride == 1 or (_is_pointwise(operator) and halved.issuperset(operator.activations)):
            inside.append(operator)
            halved.add(operator.output)
        else:
            return None
    is_closed = halved.isdisjoint((*graph.outputs, *network.outputs, *network.sources))
    return (inside, ends) if is_closed and length >= _LEAST_LENGTH else None


def _stride(operator: Operator, axis: int) -> int:
    return int(getattr(operator.options, _STRIDES[axis]))


def _is_pointwise(operator: Operator) -> bool:
    same = all(t.shape == operator.output.shape for t in operator.activations)
    flat = all(t.size == (1, *t.shape)[-1] for t in operator.inputs if t.is_constant)
    return operator.kind in NPU_UNARY | NPU_BINARY | {"PRELU"} and same and flat


def _averages_all(operator: Operator, axis: int) -> bool:
    if operator.kind == "MEAN":
        return axis in reduced_axes(operator)
    is_pool = operator.kind == "AVERAGE_POOL_2D" and operator.output.shape[axis] == 1
    return is_pool and getattr(operator.options, _FILTERS[axis]) == operator.inputs[0].shape[axis]


def _centre(length: int, taps: int, stride: int) -> float:
    """Where the middle of a padded convolution's first window lies."""
    return (taps - 1) / 2 - same_padding(length, taps, stride)[0]


def advance_stride(network: FloatModel, change: EarlyStride) -> None:
    """Make a possible change in place."""
    axis, convolutions = change.axis, _convolutions(network, change.axis)
    inside, ends = _affected(network, change) or ([], [])
    first = inside[0]
    length, taps = first.output.shape[axis], first.inputs[1].shape[axis]
    left, phase = ceil_div(length, 2), round(_centre(length, taps, 2) - _centre(length, taps, 1))
    setattr(first.options, _STRIDES[axis], 2)
    for operator in (*inside[1:], *ends):
        if operator in convolutions:
            # The first output that is left, as a place among the old inputs.
            layer, stride = convolutions[operator], _stride(operator, axis)
            taps = layer.tensor.shape[axis]
            middle = _centre(length, taps, stride) + (phase if stride == 1 else 0)
            places = (middle + np.arange(taps) - (taps - 1) / 2 - phase) / 2
            _move_taps(layer, axis, places + (taps - 1) / 2 - _centre(left, taps, 1))
            setattr(operator.options, _STRIDES[axis], 1)
        elif operator.kind == "AVERAGE_POOL_2D":
            for field in (_FILTERS[axis], _STRIDES[axis]):
                setattr(operator.options, field, left)
    for tensor in (operator.output for operator in inside):
        tensor.shape, tensor.shape_signature = (*tensor.shape[:axis], left, *tensor.shape[axis + 1 :]), None
    network.rebuild()


def _move_taps(layer: FloatLayer, axis: int, places: Array) -> None:
    """Share each old tap among the two new ones nearest to its place."""
    if len(places) > 1:
        taps = np.arange(len(places))
        shares = np.maximum(0, 1 - np.abs(np.clip(places, 0, taps[-1])[:, None] - taps))
        volume = layer.weights.reshape(len(layer.matrix), *layer.tensor.shape[1:3], -1)
        moved = np.moveaxis(np.moveaxis(volume, axis, -1) @ shares, -1, axis)
        layer.update(np.column_stack([moved.reshape(len(moved), -1), layer.matrix[:, -1]]))
        layer.kept = None

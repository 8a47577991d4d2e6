"""Operators on an image whose rows are cut into cells of another depth: [H, W, C] seen as [H, W·C/d, d].

The bytes of an NHWC tensor are the same in every such view. A pointwise operator works in any view that keeps its
pixels whole, and a convolution can be rewritten to read one view and write another.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from npu_core.graph import Operator, Tensor
from npu_core.graph.operators import CONVOLUTIONS, NPU_BINARY, NPU_UNARY
from npu_core.hardware.rates import LANES, SCALE_BYTES
from npu_core.schedule.layout import BRICK_DEPTH, Layout
from npu_core.schedule.layout_cost import (
    FeatureMap,
    constant_cycles,
    convolution_cycles,
    elementwise_cycles,
    mac_cycles,
)
from npu_core.schedule.rewriter.convolution import LARGEST_STRIDE, Convolution
from npu_core.schedule.rewriter.emit import Replacement, is_image
from npu_core.schedule.rewriter.rule import Refusal, RewriteContext, is_ordinary
from npu_core.schedule.rewriter.tables import is_per_channel
from npu_core.support.integers import ceil_div
from npu_core.target import Target

TABLES = NPU_UNARY - {"RELU", "RELU6", "RELU_N1_TO_1", "RELU_0_TO_1", "ABS", "NEG", "QUANTIZE"}
"""The functions that the NPU looks up."""
_BYTES_OF_A_ZERO_WEIGHT = 0.1
_SHARE_NOT_PREFETCHED = 0.5
_MOST_WASTE = 4
"""A view that multiplies the arithmetic by more than this cannot win it back."""


def view_shape(tensor: Tensor, depth: int) -> tuple[int, int, int]:
    _, height, width, channels = tensor.shape
    return height, width * channels // depth, depth


def _in_full_lanes(data: FeatureMap) -> FeatureMap:
    """The shape that Vela itself gives elementwise work that is shallower than its lanes."""
    return FeatureMap((1, ceil_div(math.prod(data.shape), BRICK_DEPTH), BRICK_DEPTH), Layout.NHWC, data.item_bytes)


class Viewable(ABC):
    """An operator that can work on other views of its `sources` and its output."""

    def __init__(self, operator: Operator, sources: Sequence[Tensor]) -> None:
        self.operator, self.sources = operator, list(dict.fromkeys(sources))
        self.can_split_columns = operator.kind in NPU_BINARY
        """Whether it can work on the left and right halves of an image apart."""

    @abstractmethod
    def cycles(self, target: Target, inputs: Sequence[FeatureMap], output: FeatureMap) -> float:
        """The estimated cycles in these views, which are infinite if it cannot work in them."""

    @abstractmethod
    def emit(self, out: Replacement, inputs: Sequence[Tensor], depth: int) -> Tensor:
        """The operator on these views of its sources, giving the view of its output that has this depth."""


class Pointwise(Viewable):
    def cycles(self, target: Target, inputs: Sequence[FeatureMap], output: FeatureMap) -> float:
        depth, operator = output.shape[2], self.operator
        periods = [tensor.size for tensor in operator.inputs if tensor.is_constant]
        if any(x.shape[2] != depth for x in inputs) or any(depth % period for period in periods):
            return np.inf
        if depth < LANES and max(periods, default=1) == 1 and operator.output.size > BRICK_DEPTH:
            inputs, output = [_in_full_lanes(x) for x in inputs], _in_full_lanes(output)
        table = operator.kind in TABLES
        return elementwise_cycles(target, operator.kind, inputs, output, table=table)

    def emit(self, out: Replacement, inputs: Sequence[Tensor], depth: int) -> Tensor:
        views = dict(zip(self.sources, inputs, strict=True))
        for tensor in self.operator.inputs:
            if tensor.is_constant and tensor.size > 1:
                views[tensor] = out.constant(np.resize(tensor.values, depth), tensor.dtype, tensor.q)
        return out.repeat(self.operator, [views.get(t, t) for t in self.operator.inputs], inputs[0].shape)


class Joining(Viewable):
    """A concatenation of rows or columns. Its parts are written in place, provided that they are not reshaped."""

    def cycles(self, target: Target, inputs: Sequence[FeatureMap], output: FeatureMap) -> float:
        if any(x.shape[2] != output.shape[2] for x in inputs):
            return np.inf
        copied = [x for x in inputs if x.layout is Layout.NHWC]
        return sum(elementwise_cycles(target, "", [x], x._replace(layout=output.layout), table=False) for x in copied)

    def emit(self, out: Replacement, inputs: Sequence[Tensor], depth: int) -> Tensor:
        views = dict(zip(self.sources, inputs, strict=True))
        return out.concatenate([views[tensor] for tensor in self.operator.inputs], self.operator.options.axis % 4)


class Windowed(Viewable):
    def __init__(self, operator: Operator, x: Tensor, layer: Convolution) -> None:
        super().__init__(operator, [x])
        self.layer, self.channels = layer, x.shape[3]
        self.can_split_columns = layer.is_pointwise_across
        depth = None if layer.depthwise else self.channels
        self.present = view_shape(operator.output, layer.channels), layer.geometry, depth
        self.weight_count = np.count_nonzero(layer.weights)

    def _cells(self, depth_in: int, depth_out: int) -> tuple[int, int, int] | None:
        """The stride, the first cell and the number of cells of the window in the new views."""
        layer = self.layer
        pixels, spare = divmod(depth_out, layer.channels)
        stride, left_over = divmod(pixels * layer.strides[1] * self.channels, depth_in)
        if spare or left_over or stride > LARGEST_STRIDE:
            return None
        start = -layer.padding[1][0] * self.channels
        stop = start + ((pixels - 1) * layer.strides[1] + layer.reach(1)) * self.channels
        return stride, start // depth_in, (stop - 1) // depth_in - start // depth_in + 1

    def _stays_depthwise(self, depth_in: int, depth_out: int) -> bool:
        return self.layer.depthwise and self.layer.is_pointwise_across and depth_in == depth_out

    def cycles(self, target: Target, inputs: Sequence[FeatureMap], output: FeatureMap) -> float:
        layer, depths = self.layer, (inputs[0].shape[2], output.shape[2])
        kernel, depthwise = layer.geometry, layer.depthwise
        if depths != (self.channels, layer.channels):
            cells = self._cells(*depths)
            if cells is None:
                return np.inf
            kernel = kernel._replace(width=cells[2], stride_x=cells[0], dilation_x=1)
            depthwise = self._stays_depthwise(*depths)
            least = mac_cycles(target, output.shape, kernel, None if depthwise else depths[0])
            if least > _MOST_WASTE * mac_cycles(target, *self.present):
                return np.inf
        slots = depths[1] * kernel.height * kernel.width * (1 if depthwise else depths[0])
        filled = self.weight_count * depths[1] // layer.channels
        weights = filled + (slots - filled) * _BYTES_OF_A_ZERO_WEIGHT
        cycles = constant_cycles(target, weights + depths[1] * SCALE_BYTES) * _SHARE_NOT_PREFETCHED
        if layer.activation and depths[1] < LANES:  # Vela then applies it in a pass of its own
            output = output._replace(layout=Layout.NHWC)
            cycles += 2 * elementwise_cycles(target, "", [_in_full_lanes(output)], _in_full_lanes(output), table=False)
        return cycles + convolution_cycles(target, inputs[0], output, kernel, weights, depthwise=depthwise)

    def emit(self, out: Replacement, inputs: Sequence[Tensor], depth: int) -> Tensor:
        return self.in_views(inputs[0].shape[3], depth).emit(out, inputs[0], self.operator.output.q)

    def in_views(self, depth_in: int, depth_out: int) -> Convolution:
        layer, cells = self.layer, self._cells(depth_in, depth_out)
        if cells is None or (depth_in, depth_out) == (self.channels, layer.channels):
            return layer
        repeated = np.arange(depth_out) % layer.channels
        if self._stays_depthwise(depth_in, depth_out):
            return layer.with_channels(repeated)
        (stride, first, count), dense = cells, layer.dense()
        weights = np.zeros((depth_out // layer.channels, layer.channels, layer.kernel[0], count * depth_in), np.int16)
        for pixel, tap in np.ndindex(len(weights), layer.kernel[1]):
            column = pixel * layer.strides[1] + tap * layer.dilations[1] - layer.padding[1][0]
            start = column * self.channels - first * depth_in
            weights[pixel, :, :, start : start + self.channels] = dense.weights[:, :, tap]
        width_in, width_out = view_shape(self.sources[0], depth_in)[1], view_shape(self.operator.output, depth_out)[1]
        return replace(
            dense.with_channels(repeated),
            weights=weights.reshape(depth_out, layer.kernel[0], count, depth_in),
            strides=(layer.strides[0], stride),
            dilations=(layer.dilations[0], 1),
            padding=(layer.padding[0], (-first, (width_out - 1) * stride + first + count - width_in)),
        )


def viewable(context: RewriteContext, operator: Operator) -> Viewable | None:
    kind, sources = operator.kind, operator.activations
    if not (sources and is_ordinary(operator) and operator.outputs and all(map(is_image, [*sources, operator.output]))):
        return None
    if kind in CONVOLUTIONS:
        try:
            return Windowed(operator, *Convolution.read(context, operator))
        except Refusal:
            return None
    if kind == "CONCATENATION" and operator.options.axis % 4 in (1, 2) and sources == operator.inputs:
        alike = all(tensor.q == operator.output.q for tensor in sources)
        return Joining(operator, sources) if alike and len(sources) <= 3 else None
    if kind in NPU_UNARY | NPU_BINARY and all(
        t.shape == operator.output.shape or t.is_constant for t in operator.inputs
    ):
        return Pointwise(operator, sources) if all(t in sources or is_per_channel(t) for t in operator.inputs) else None
    return None

"""A convolution as numbers: weights around their zero point, and padding spelt out."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from npu_core.graph import Array, Operator, Quantisation, Tensor
from npu_core.graph.options import PADDINGS, make_options
from npu_core.graph.window import same_padding
from npu_core.hardware.operations import Kernel
from npu_core.schedule.rewriter.emit import Replacement, require_images
from npu_core.schedule.rewriter.rule import RewriteContext, require
from npu_core.support.integers import ceil_div

LARGEST_STRIDE = 3
"""What the NPU's kernel registers hold."""

Pair = tuple[int, int]
_NO_PADDING = ((0, 0), (0, 0))


def read_constants(x: Tensor, weights: Tensor, bias: Tensor | None, channels: int) -> tuple[Array, Array]:
    """A layer's weights around their zero point, and its bias."""
    require(weights.is_constant and (bias is None or bias.is_constant), "its weights are computed at run time")
    require(weights.quantisation is not None and weights.dtype in (np.int8, np.uint8), "its weights are not 8-bit")
    require((weights.dtype == np.uint8) == (x.dtype == np.uint8), "its weights and input differ in sign")
    require(weights.dtype == np.uint8 or not weights.q.zero_points.any(), "its int8 weights have a zero point")
    require(weights.q.scales.size in (1, channels), "its weights are not quantised by output channel")
    require(bias is None or bias.size == channels, "its bias is not one value to a channel")
    require(bias is not None or x.dtype != np.int16, "a 16-bit layer takes its way of rounding from its bias")
    default = np.zeros(channels, np.int32)
    return weights.values.astype(np.int16) - np.int16(weights.q.zero_point), default if bias is None else bias.values


@dataclass(frozen=True)
class Convolution:
    weights: Array
    """[outputs, rows, columns, inputs]; a depthwise convolution has one input."""
    bias: Array
    quantisation: Quantisation
    """Of the weights."""
    depthwise: bool = False
    strides: Pair = (1, 1)
    dilations: Pair = (1, 1)
    padding: tuple[Pair, Pair] = _NO_PADDING
    """Before and after, for rows and for columns."""
    activation: int = 0
    origin: str = ""
    """The user's layer that it was read from, to which reports charge whatever is emitted for it."""

    @classmethod
    def read(cls, context: RewriteContext, operator: Operator) -> tuple[Tensor, Convolution]:
        """The input and the convolution. A PAD of rows and columns before it counts as its padding."""
        x, y, options = operator.inputs[0], operator.output, operator.options
        require_images(x, y)
        weights, bias = read_constants(x, operator.inputs[1], operator.optional_input(2), y.shape[3])
        depthwise = operator.kind == "DEPTHWISE_CONV_2D"
        if depthwise:
            require(x.shape[3] in (1, y.shape[3]), "it has a depth multiplier")
            weights, depthwise = weights.transpose(3, 1, 2, 0), x.shape[3] == y.shape[3]
        require(depthwise or weights.shape[3] == x.shape[3], "it is a grouped convolution")
        strides, dilations = (options.strideH, options.strideW), (options.dilationHFactor, options.dilationWFactor)
        found = cls(weights, bias.ravel(), operator.inputs[1].q, depthwise, strides, dilations, origin=operator.layer)
        padding = np.array(found._same(x) if options.padding == PADDINGS["SAME"] else _NO_PADDING)
        pad = context.source(x, "PAD")
        if pad is not None and pad.inputs[1].is_constant and pad.inputs[0].quantisation == x.q:
            widths = pad.inputs[1].values
            if not widths[[0, 3]].any() and not pad.inputs[0].is_constant:
                x, padding = pad.inputs[0], padding + widths[1:3]
        (top, bottom), (left, right) = padding.tolist()
        return x, replace(found, padding=((top, bottom), (left, right)), activation=options.fusedActivationFunction)

    @classmethod
    def unscaled(cls, weights: Array, x: Tensor) -> Convolution:
        """Sums with small whole weights, which are exact when the result is quantised like `x`."""
        zero_point = 128 if x.dtype == np.uint8 else 0
        bias = np.zeros(len(weights), np.int64 if x.dtype == np.int16 else np.int32)
        return cls(weights.astype(np.int16), bias, Quantisation.of(1.0, zero_point))

    @property
    def kernel(self) -> Pair:
        return self.weights.shape[1], self.weights.shape[2]

    @property
    def channels(self) -> int:
        return len(self.weights)

    @property
    def geometry(self) -> Kernel:
        return Kernel(*self.kernel, *self.strides, *self.dilations)

    @property
    def is_pointwise_across(self) -> bool:
        """Whether each column of the result comes from the same column of the input alone."""
        return (self.kernel[1], self.strides[1], self.padding[1]) == (1, 1, (0, 0))

    def reach(self, axis: int) -> int:
        """How many rows (axis 0) or columns (axis 1) one window spans."""
        return (self.kernel[axis] - 1) * self.dilations[axis] + 1

    def output_size(self, size: int, axis: int) -> int:
        return (size + sum(self.padding[axis]) - self.reach(axis)) // self.strides[axis] + 1

    def dense(self) -> Convolution:
        if not self.depthwise:
            return self
        diagonal = np.eye(self.channels, dtype=np.int16)[:, None, None, :]
        return replace(self, weights=self.weights * diagonal, depthwise=False)

    def with_channels(self, channels: Array) -> Convolution:
        """The convolution with only these output channels, in this order, which may repeat some."""
        weights, bias = self.weights[channels], self.bias[channels]
        return replace(self, weights=weights, bias=bias, quantisation=self.quantisation.take(channels))

    def emit(self, out: Replacement, x: Tensor, quantisation: Quantisation) -> Tensor:
        """Append the convolution of `x`, and give its result."""
        with out.working_for(self.origin):
            return self._emit(out, x, quantisation)

    def _emit(self, out: Replacement, x: Tensor, quantisation: Quantisation) -> Tensor:
        height, width = (self.output_size(x.shape[1 + axis], axis) for axis in (0, 1))
        result = out.tensor(x, (1, height, width, self.channels), quantisation)
        same = self._same(x)
        is_same = all(
            self.padding[axis][0] == same[axis][0] and size == ceil_div(x.shape[1 + axis], self.strides[axis])
            for axis, size in enumerate((height, width))
        )
        if not is_same:
            x = out.pad(x, self._padding_used(x, 0), self._padding_used(x, 1))
        axis = 3 if self.depthwise else 0
        stored = (self.weights.transpose(3, 1, 2, 0) if self.depthwise else self.weights) + self.quantisation.zero_point
        weights = out.constant(
            stored, np.uint8 if x.dtype == np.uint8 else np.int8, replace(self.quantisation, axis=axis)
        )
        bias = out.constant(self.bias, self.bias.dtype, Quantisation.of(weights.q.scales * np.float32(x.q.scale)))
        options = make_options(
            "DepthwiseConv2D" if self.depthwise else "Conv2D",
            padding=PADDINGS["SAME" if is_same else "VALID"],
            strideH=self.strides[0],
            strideW=self.strides[1],
            dilationHFactor=self.dilations[0],
            dilationWFactor=self.dilations[1],
            fusedActivationFunction=self.activation,
            **({"depthMultiplier": 1} if self.depthwise else {}),
        )
        return out.add("DEPTHWISE_CONV_2D" if self.depthwise else "CONV_2D", [x, weights, bias], result, options)

    def _same(self, x: Tensor) -> tuple[Pair, ...]:
        return tuple(same_padding(x.shape[1 + axis], self.reach(axis), self.strides[axis]) for axis in (0, 1))

    def _padding_used(self, x: Tensor, axis: int) -> Pair:
        """An axis's padding, less what no window covers and any cropping that the stride does anyway."""
        size, before = x.shape[1 + axis], self.padding[axis][0]
        after = (self.output_size(size, axis) - 1) * self.strides[axis] + self.reach(axis) - before - size
        return before, 0 if -self.strides[axis] < after < 0 else after

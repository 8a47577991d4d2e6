"""Convolutions of one to three axes: plain, grouped, depthwise, dilated and transposed.

Weights and data are in PyTorch's order, which is ONNX's too: [out, in, *kernel] and [batch, channels, *size].
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from npu_core.graph import Array, Tensor
from npu_core.graph.window import same_padding
from npu_core.importers.lowering.layout import NHWC, store_loosely, view_of
from npu_core.importers.lowering.linear import dense, spread
from npu_core.importers.lowering.movement import (
    Widths,
    concatenate,
    narrow,
    pad,
    reshape,
    split,
    squeeze,
    take,
    transpose,
    unsqueeze,
)
from npu_core.importers.lowering.view import Lowering, Unsupported, Value, View, checked_shape, computed
from npu_core.support.integers import ceil_div

LONGEST_PADDED_STRIDE = 3
"""Vela takes a longer stride only with VALID padding and no dilation, and never in a depthwise convolution."""
_LEAST_GROUP_CHANNELS = 32


@dataclass(frozen=True)
class Geometry:
    """How a window moves along each spatial axis."""

    kernel: Sequence[int]
    strides: Sequence[int]
    dilations: Sequence[int]
    padding: Widths

    def __post_init__(self) -> None:
        if not len(self.kernel) == len(self.strides) == len(self.dilations) == len(self.padding):
            raise ValueError("its kernel, strides, dilations and padding have different numbers of axes")
        if not 1 <= len(self.kernel) <= 3:
            raise Unsupported(f"it has {len(self.kernel)} spatial axes")
        if min(*self.kernel, *self.strides, *self.dilations) < 1:
            raise ValueError("its kernel, strides and dilations must be above zero")

    @property
    def reach(self) -> list[int]:
        return [(taps - 1) * step + 1 for taps, step in zip(self.kernel, self.dilations, strict=True)]

    def counts(self, sizes: Sequence[int]) -> list[int]:
        """The number of positions that the window takes along each axis."""
        axes = zip(sizes, self.padding, self.reach, self.strides, strict=True)
        return [(size + sum(widths) - reach) // stride + 1 for size, widths, reach, stride in axes]

    def part(self, axes: slice) -> "Geometry":
        return Geometry(self.kernel[axes], self.strides[axes], self.dilations[axes], self.padding[axes])

    def as_one_row(self) -> "Geometry":
        """A window of one axis, for an image of one row."""
        return Geometry((1, *self.kernel), (1, *self.strides), (1, *self.dilations), ((0, 0), *self.padding))

    def needed_padding(self, sizes: Sequence[int]) -> list[tuple[int, int]]:
        """The padding without what no window reaches."""
        axes = zip(sizes, self.padding, self.reach, self.strides, self.counts(sizes), strict=True)
        return [
            (before, min(after, max((count - 1) * stride + reach - size - before, 0)))
            for size, (before, after), reach, stride, count in axes
        ]

    def is_same(self, sizes: Sequence[int]) -> bool:
        """Whether the padding is that of SAME, which costs nothing."""
        needed = self.needed_padding(sizes)
        same = list(map(same_padding, sizes, self.reach, self.strides))
        return needed == same and any(map(any, needed)) and max(self.strides) <= LONGEST_PADDED_STRIDE


def convolution(x: Value, weights: Array, bias: Array | None, geometry: Geometry, groups: int = 1) -> Value:
    if x.ndim != weights.ndim or x.shape[1] != weights.shape[1] * groups or len(weights) % groups:
        raise ValueError(f"weights of shape {list(weights.shape)} do not fit an input of shape {list(x.shape)}")
    if min(geometry.counts(x.shape[2:])) < 1:
        raise ValueError(f"its kernel is larger than its input of shape {list(x.shape)}")
    bias = np.zeros(len(weights), np.float32) if bias is None else bias.reshape(len(weights))
    is_pointwise = set(geometry.kernel) | set(geometry.strides) == {1} and not any(map(any, geometry.padding))
    if is_pointwise and groups == 1:
        return dense(x, 1, weights.reshape(weights.shape[:2]), bias)
    if x.ndim == 3:
        return squeeze(convolution(unsqueeze(x, [2]), weights[:, :, None], bias, geometry.as_one_row(), groups), [2])
    if x.ndim == 5:
        return _of_volume(x, weights, bias, geometry, groups)
    is_depthwise = 1 < groups == x.shape[1] == len(weights)
    if max(geometry.strides) > LONGEST_PADDED_STRIDE and (is_depthwise or max(geometry.dilations) > 1):
        every = Geometry(geometry.kernel, (1, 1), geometry.dilations, geometry.padding)
        result = convolution(x, weights, bias, every, groups)
        return narrow(narrow(result, 2, 0, None, geometry.strides[0]), 3, 0, None, geometry.strides[1])
    if groups > 1 and not is_depthwise:
        return _in_groups(x, weights, bias, geometry, groups)
    view = computed(x)
    image, columns = store_loosely(view, NHWC, spare_columns=not is_depthwise)
    if is_depthwise:
        kernel, bias = (spread(each, columns, groups) for each in (weights.transpose(1, 2, 3, 0), bias))
    else:
        kernel = spread(weights.transpose(0, 2, 3, 1), columns, image.shape[3])
    result_tensor = _slide(view.out, image, kernel, bias, geometry, is_depthwise)
    return view_of(view.out, result_tensor, NHWC, 4, columns if is_depthwise else None)


def _slide(out: Lowering, image: Tensor, kernel: Array, bias: Array, geometry: Geometry, is_depthwise: bool) -> Tensor:
    same = geometry.is_same(image.shape[1:3])
    if not same:
        image = out.pad(image, *geometry.needed_padding(image.shape[1:3]))
    strides, dilations = (geometry.strides[0], geometry.strides[1]), (geometry.dilations[0], geometry.dilations[1])
    padding = "SAME" if same else "VALID"
    return out.conv(image, out.reals(kernel), out.reals(bias), strides, dilations, padding, depthwise=is_depthwise)


def _in_groups(x: Value, weights: Array, bias: Array, geometry: Geometry, groups: int) -> Value:
    """A plain convolution for each group. Narrow groups, which would idle the NPU, share block-diagonal weights."""
    depth, filters = weights.shape[1], len(weights) // groups
    together = max(_LEAST_GROUP_CHANNELS // max(depth, min(filters, 8)), 1)
    counts = [min(together, groups - first) for first in range(0, groups, together)]
    results, first = [], 0
    for count, part in zip(counts, split(x, [count * depth for count in counts], 1), strict=True):
        rows = slice(first * filters, (first + count) * filters)
        owns = np.arange(count * filters)[:, None] // filters == np.arange(count * depth) // depth
        blocks = np.tile(weights[rows], (1, count, 1, 1)) * owns[:, :, None, None]
        results.append(convolution(part, blocks, bias[rows], geometry))
        first += count
    return concatenate(results, 1)


def _of_volume(x: Value, weights: Array, bias: Array, geometry: Geometry, groups: int) -> Value:
    """Each output plane is an image convolution of the input planes in its window, laid side by side as channels."""
    count, taps = geometry.counts(x.shape[2:])[0], geometry.kernel[0]
    x = pad(x, [(0, 0), (0, 0), geometry.padding[0], (0, 0), (0, 0)])
    starts = np.arange(count) * geometry.strides[0]
    planes = [take(x, starts + tap * geometry.dilations[0], 2) for tap in range(taps)]
    batch, channels, _, height, width = x.shape
    images = concatenate(
        [reshape(transpose(each, (0, 2, 1, 3, 4)), (-1, channels, height, width)) for each in planes], 1
    )
    images = take(images, np.arange(taps * channels).reshape(taps, channels).T.ravel(), 1)
    flat = weights.reshape(len(weights), -1, *weights.shape[3:])
    result = convolution(images, flat, bias, geometry.part(slice(1, None)), groups)
    return transpose(reshape(result, (batch, count, *result.shape[1:])), (0, 2, 1, 3, 4))


def transposed_convolution(x: Value, weights: Array, bias: Array | None, geometry: Geometry, groups: int = 1) -> Value:
    """As a convolution with a filter for each phase of the stride, then a pixel shuffle, which suits any stride.

    `weights` are [in, out ÷ groups, *kernel]. The geometry's padding is cropped from the result.
    """
    rank, filters = x.ndim - 2, weights.shape[1]
    kernel = weights.reshape(groups, -1, *weights.shape[1:]).swapaxes(1, 2)  # groups, out, in, *kernel
    lengths, padding = [], []
    for axis, (size, stride) in enumerate(zip(x.shape[2:], geometry.strides, strict=True)):
        before, reach, dilation = geometry.padding[axis][0], geometry.reach[axis], geometry.dilations[axis]
        lengths.append((size - 1) * stride + reach - sum(geometry.padding[axis]))
        # Output q × stride + phase takes input q + shift through the tap at phase + before − shift × stride.
        first, last = ceil_div(before - reach + 1, stride), (stride - 1 + before) // stride
        checked_shape([kernel.size // geometry.kernel[axis], stride, last - first + 1])
        places = np.arange(stride)[:, None] + before - np.arange(first, last + 1) * stride
        exists = (places >= 0) & (places < reach) & (places % dilation == 0)
        taps = np.moveaxis(kernel, 3, -1)[..., np.where(exists, places // dilation, 0)]
        kernel = taps * exists  # ends in (phase, shift)
        padding.append((-first, ceil_div(lengths[-1], stride) + last - size))
    phases, shifts = range(3, 3 + 2 * rank, 2), range(4, 4 + 2 * rank, 2)
    kernel = kernel.transpose(0, *phases, 1, 2, *shifts)
    count = math.prod(geometry.strides)
    offsets = None if bias is None else np.repeat(bias.reshape(groups, 1, filters), count, 1)
    plain = Geometry(kernel.shape[-rank:], [1] * rank, [1] * rank, padding)
    result = convolution(x, kernel.reshape(-1, *kernel.shape[-rank - 1 :]), offsets, plain, groups)
    batch, _, *sizes = result.shape
    result = reshape(result, (batch * groups, *geometry.strides, filters, *sizes))
    result = transpose(result, (0, rank + 1, *(each for axis in range(rank) for each in (rank + 2 + axis, 1 + axis))))
    result = reshape(result, (batch, groups * filters, *np.multiply(sizes, geometry.strides)))
    for axis, length in enumerate(lengths):
        result = narrow(result, 2 + axis, 0, length)
    return result


def image_of(x: Value) -> tuple[View, Tensor, Array]:
    """A computed [batch, channels, height, width] value, its NHWC tensor, and where each channel is in that."""
    view = computed(x)
    return view, *store_loosely(view, NHWC)

"""Reductions, and the normalisations that are built on them."""

import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from npu_core.graph import schema
from npu_core.graph.options import make_options
from npu_core.importers.lowering.elementwise import activate, add, divide, multiply, power, subtract
from npu_core.importers.lowering.layout import layout_of, offsets, storage_order, store, view_of
from npu_core.importers.lowering.linear import dense
from npu_core.importers.lowering.movement import reshape, squeeze
from npu_core.importers.lowering.realise import factorise
from npu_core.importers.lowering.view import Value, View, axis_of, checked_shape, constant

Reduction = Literal["mean", "sum", "max", "min"]
_LONGEST_MEAN = 4095  # along one axis, on the U55 and U65


def reduce(kind: Reduction, x: Value, axes: Sequence[int] | None, keep: bool = True) -> Value:
    """Over `axes`, or over all. With `keep`, they stay with size 1."""
    wanted = sorted({axis_of(x, axis) for axis in axes} if axes and x.ndim else range(x.ndim))
    if not isinstance(x, View):
        return np.asarray(getattr(np, kind)(x, tuple(wanted), keepdims=keep))
    if kind == "min":
        return multiply(reduce("max", multiply(x, -1.0), axes, keep), -1.0)
    result: Value = x
    while isinstance(result, View) and (left := [axis for axis in storage_order(result) if axis in wanted]):
        result = _reduce_outermost(kind, result, left)
    return result if keep else squeeze(result, wanted)


def _reduce_outermost(kind: Reduction, x: View, axes: Sequence[int]) -> Value:
    """Over the first of `axes`, or over the first two if they are an image's rows and columns."""
    out, order = x.out, storage_order(x)
    place, length = order.index(axes[0]), x.shape[axes[0]]
    if place == len(order) - 1 and kind != "max" and x.tensor.shape[-1] > 1:
        return dense(x, axes[0], np.full((1, length), 1 / length if kind == "mean" else 1, np.float32))
    reduced = list(axes[:2]) if list(axes[:2]) == order[:2] and x.shape[axes[0]] <= 256 else [axes[0]]
    outer = math.prod(x.shape[axis] for axis in order[:place])
    count = math.prod(x.shape[axis] for axis in reduced)
    rows = length if len(reduced) == 2 else 1
    if outer == 1 and count // rows > _LONGEST_MEAN:
        rows = max(divisor for divisor in range(1, 257) if count % divisor == 0)
    layout = layout_of(x, order)
    image = out.reshape(store(out, x, layout), (1, outer * rows, count // rows, x.size // outer // count))
    if kind == "max":
        result = out.pool("MAX_POOL_2D", image, (rows, count // rows), 1)
    else:
        inputs = [image, out.constant([1, 2] if outer == 1 else [2])]
        shape = (1, outer, 1, image.shape[3])
        result = out.add("MEAN", inputs, out.tensor(image, shape), make_options("Reducer", keepDims=True))
    sizes = [1 if axis is None or axis in reduced else x.shape[axis] for axis in layout]
    view = view_of(out, out.reshape(result, sizes), layout, x.ndim)
    return multiply(view, float(count)) if kind == "sum" else view


def arg_max(x: Value, axis: int, keep: bool) -> Value:
    axis = axis_of(x, axis)
    if not isinstance(x, View):
        return np.asarray(x.argmax(axis, keepdims=keep))
    others = [each for each in storage_order(x) if each != axis]
    layout = [*[None] * (3 - len(others)), *others, axis]
    scores = store(x.out, x, layout)
    result = x.out.tensor(scores, scores.shape[:-1], dtype=np.int32)
    options = make_options("ArgMax", outputType=schema.TensorType.INT32)
    x.out.add("ARG_MAX", [scores, x.out.constant(len(layout) - 1)], result, options)
    view = view_of(x.out, result, layout[:-1], x.ndim)
    return view if keep else squeeze(view, [axis])


def cumulative_sum(x: Value, axis: int, *, exclusive: bool = False, reverse: bool = False) -> Value:
    size, _ = checked_shape([x.shape[axis]] * 2)
    lower = np.tri(size, size, -int(exclusive))
    result = dense(x, axis, lower.T if reverse else lower)
    return result if isinstance(x, View) else constant(result).astype(x.dtype)


def norm(x: Value, order: float, axes: Sequence[int] | None, keep: bool = True) -> Value:
    if order == math.inf:
        return reduce("max", activate("ABS", x), axes, keep)
    return power(reduce("sum", power(x if order == 2 else activate("ABS", x), order), axes, keep), 1 / order)


def variance(x: Value, axes: Sequence[int] | None, correction: float = 0, keep: bool = True) -> Value:
    centred = subtract(x, reduce("mean", x, axes))
    result = reduce("mean", multiply(centred, centred), axes, keep)
    count = x.size // result.size
    return multiply(result, count / (count - correction))


def affine(x: Value, gain: Value | None, offset: Value | None) -> Value:
    x = x if gain is None else multiply(x, gain)
    return x if offset is None else add(x, offset)


def per_channel(x: Value, numbers: Value | None) -> Value | None:
    """One number for each channel, shaped to broadcast along the second axis of `x`."""
    return None if numbers is None else reshape(numbers, (-1,) + (1,) * (x.ndim - 2))


def batch_norm(x: Value, gain: Value | None, offset: Value | None, mean: Value, spread: Value, epsilon: float) -> Value:
    """With stored statistics; `spread` is the variance."""
    factor = affine(1 / np.sqrt(constant(spread).astype(np.float64) + epsilon), gain, None)
    return affine(x, per_channel(x, factor), per_channel(x, affine(multiply(factor, -constant(mean)), None, offset)))


def rms_norm(x: Value, axes: Sequence[int], epsilon: float) -> Value:
    return multiply(x, activate("RSQRT", add(reduce("mean", multiply(x, x), axes), epsilon)))


def standardise(x: Value, axes: Sequence[int], epsilon: float) -> Value:
    """Zero mean and unit variance over `axes`."""
    return rms_norm(subtract(x, reduce("mean", x, axes)), axes, epsilon)


def group_norm(x: Value, groups: int, gain: Value | None, offset: Value | None, epsilon: float) -> Value:
    """Instance normalisation is a group for each channel."""
    sizes = x.shape[2:]
    if isinstance(x, View) and x.ndim == 3:  # exporters merge a group's channels with its pixels
        sizes = tuple(map(len, factorise(offsets(x.index, 2))))
    grouped = reshape(x, (x.shape[0], groups, -1, *sizes))
    result = reshape(standardise(grouped, range(2, grouped.ndim), epsilon), x.shape)
    return affine(result, per_channel(x, gain), per_channel(x, offset))


def local_response_norm(x: Value, size: int, alpha: float, beta: float, bias: Any) -> Value:
    channels = np.arange(checked_shape([x.shape[1]] * 2)[0])
    distances = channels - channels[:, None]
    band = (distances >= -((size - 1) // 2)) & (distances <= size // 2)
    return divide(x, power(add(dense(multiply(x, x), 1, band * alpha / size), bias), beta))

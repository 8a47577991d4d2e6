"""Maximum and average pooling of one to three axes."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Literal

import numpy as np

from npu_core.graph import Array
from npu_core.importers.lowering.convolution import Geometry, image_of
from npu_core.importers.lowering.elementwise import multiply
from npu_core.importers.lowering.layout import NHWC, view_of
from npu_core.importers.lowering.linear import dense
from npu_core.importers.lowering.movement import concatenate, narrow, pad, reshape, squeeze, transpose, unsqueeze
from npu_core.importers.lowering.reduction import reduce
from npu_core.importers.lowering.view import Unsupported, Value, View, checked_shape, computed
from npu_core.support.integers import ceil_div

_WIDEST_PADDED_AVERAGE = 8


def max_pool(x: Value, geometry: Geometry, *, ceil: bool = False) -> Value:
    geometry = _rounded_up(geometry, x.shape[2:]) if ceil else geometry
    if isinstance(x, View) and x.origin and x.origin.operation == "infinite padding":
        widths = np.add(x.origin.detail, [(0, 0), (0, 0), *geometry.padding])
        if not widths[:2].any():
            x, geometry = x.origin.source, replace(geometry, padding=widths[2:].tolist())
    return _by_images(_max_pool, x, geometry)


def _max_pool(x: Value, geometry: Geometry) -> Value:
    """Padding must never win: it is zeros if the input is not negative, and otherwise repeats the border."""
    view = computed(x)
    if geometry.is_same(x.shape[2:]):
        return _pool("MAX_POOL_2D", x, geometry, "SAME")
    widths = [(0, 0), (0, 0), *geometry.needed_padding(x.shape[2:])]
    return _pool(
        "MAX_POOL_2D", pad(x, widths, "constant" if view.tensor in view.out.non_negative else "edge"), geometry
    )


def average_pool(x: Value, geometry: Geometry, *, ceil: bool = False, count_padding: bool = False) -> Value:
    sizes = x.shape[2:]
    whole = _rounded_up(geometry, sizes) if ceil else geometry
    counted = geometry.padding if count_padding else [(0, 0)] * len(sizes)
    wanted = _divisors(whole, sizes, counted)
    unpadded = _divisors(whole, sizes, [(0, 0)] * len(sizes))
    if whole.is_same(sizes) and max(whole.kernel) <= _WIDEST_PADDED_AVERAGE and np.array_equal(wanted, unpadded):
        return _by_images(lambda image, part: _pool("AVERAGE_POOL_2D", image, part, "SAME"), x, whole)
    padded = pad(x, [(0, 0), (0, 0), *whole.needed_padding(sizes)])
    means = _by_images(lambda image, part: _pool("AVERAGE_POOL_2D", image, part), padded, whole)
    return multiply(means, np.prod(whole.kernel) / wanted)


def _divisors(geometry: Geometry, sizes: Sequence[int], counted: Sequence[tuple[int, int]]) -> Array:
    """How many elements each window holds of the input and the `counted` padding."""
    result = np.ones(())
    for axis, count in enumerate(checked_shape(geometry.counts(sizes))):
        starts = np.arange(count) * geometry.strides[axis] - geometry.padding[axis][0]
        ends = np.minimum(starts + geometry.kernel[axis], sizes[axis] + counted[axis][1])
        result = np.multiply.outer(result, ends - np.maximum(starts, -counted[axis][0]))
    return result


def adaptive_pool(kind: Literal["mean", "max"], x: Value, sizes: Sequence[int]) -> Value:
    """To the given sizes of the last axes."""
    axes = range(x.ndim - len(sizes), x.ndim)
    if set(sizes) == {1}:
        return reduce(kind, x, axes)
    if x.ndim == len(sizes) + 2 and all(x.shape[axis] % size == 0 for axis, size in zip(axes, sizes, strict=True)):
        kernel = [x.shape[axis] // size for axis, size in zip(axes, sizes, strict=True)]
        geometry = Geometry(kernel, kernel, [1] * len(sizes), [(0, 0)] * len(sizes))
        return max_pool(x, geometry) if kind == "max" else average_pool(x, geometry)
    for axis, size in zip(axes, sizes, strict=True):
        length = checked_shape([x.shape[axis], size])[0]
        bins = [(place * length // size, ceil_div((place + 1) * length, size)) for place in range(size)]
        if kind == "max":
            x = concatenate([reduce(kind, narrow(x, axis, *ends), [axis]) for ends in bins], axis)
        elif size != length:
            holds = np.array([(start <= np.arange(length)) & (np.arange(length) < stop) for start, stop in bins])
            x = dense(x, axis, holds / holds.sum(1, keepdims=True))
    return x


def _rounded_up(geometry: Geometry, sizes: Sequence[int]) -> Geometry:
    """With the padding for a last, partial window, unless that would start beyond the input."""
    padding = []
    for size, (before, after), reach, stride in zip(
        sizes, geometry.padding, geometry.reach, geometry.strides, strict=True
    ):
        last = ceil_div(size + before + after - reach, stride) * stride
        last -= stride if last >= size + before else 0
        padding.append((before, max(after, last + reach - size - before)))
    return replace(geometry, padding=padding)


def _by_images(pool: Callable[[Value, Geometry], Value], x: Value, geometry: Geometry) -> Value:
    """Pool a sequence as one row, and a volume plane by plane and then across the planes."""
    if list(geometry.reach) != list(geometry.kernel):
        raise Unsupported("its window is dilated")
    if x.ndim != len(geometry.kernel) + 2:
        raise ValueError(f"its window does not fit an input of shape {list(x.shape)}")
    if x.ndim == 3:
        return squeeze(pool(unsqueeze(x, [2]), geometry.as_one_row()), [2])
    if x.ndim == 4:
        return pool(x, geometry)
    batch, channels, depth, *image = x.shape
    planes = pool(reshape(transpose(x, (0, 2, 1, 3, 4)), (-1, channels, *image)), geometry.part(slice(1, None)))
    one_column = geometry.part(slice(1)).as_one_row().part(slice(None, None, -1))
    across = pool(transpose(reshape(planes, (batch, depth, channels, -1)), (0, 2, 1, 3)), one_column)
    return reshape(across, (*across.shape[:3], *planes.shape[2:]))


def _pool(kind: str, x: Value, geometry: Geometry, padding: str = "VALID") -> Value:
    if set(geometry.kernel) | set(geometry.strides) == {1}:
        return x
    view, image, columns = image_of(x)
    rows, width = geometry.kernel
    covers = padding == "VALID" and (rows, width) == image.shape[1:3]
    strides = (1, 1) if covers else (geometry.strides[0], geometry.strides[1])
    return view_of(view.out, view.out.pool(kind, image, (rows, width), strides, padding), NHWC, 4, columns)

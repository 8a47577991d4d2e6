"""The accumulators of the operations that look at neighbouring values but have no weights: pooling and resizing."""

from __future__ import annotations

import numpy as np

from npu_core.arithmetic import Stencil, max_pool, sum_pool
from npu_core.graph import Array
from npu_core.hardware.operations import Compute, ResizeAxis, Upscale
from npu_core.simulate.errors import Unsupported
from npu_core.target.npu import Family

_RESULT_SHIFT = 16  # A resized value or an index of a maximum sits this far up in the accumulator.


def window_of(operation: Compute) -> Stencil:
    kernel = operation.kernel
    return Stencil(kernel[:2], kernel[2:4], kernel[4:], operation.padding[:2], operation.shape[:2])


def upscaled(operation: Compute, x: Array) -> Array:
    """The input as the kernel sees it, before padding."""
    if operation.upscale is Upscale.NONE:
        return x
    if operation.upscale is Upscale.NEAREST:
        doubled = x.repeat(2, axis=1).repeat(2, axis=2)
    else:
        doubled = np.full((len(x), 2 * x.shape[1], 2 * x.shape[2], x.shape[3]), operation.ifm.zero_point, np.int64)
        doubled = doubled.astype(x.dtype)
        doubled[:, ::2, ::2] = x
    (height, width), padding = window_of(operation).span, operation.padding
    return doubled[:, : height - padding.top - padding.bottom, : width - padding.left - padding.right]


def pool(operation: Compute, family: Family, x: Array) -> Array:
    mode, window, zero_point = operation.mode, window_of(operation), operation.ifm.zero_point
    x = upscaled(operation, x)
    if mode in ("max", "min"):
        extreme = max_pool(x, window) if mode == "max" else ~max_pool(~x, window)
        return np.asarray(np.subtract(extreme, zero_point, dtype=np.int64))
    if mode.startswith("argmax"):
        return _argmax(operation, x) << _RESULT_SHIFT
    sums = sum_pool(x, window, zero_point)
    if mode == "reduce_sum":
        return np.asarray(sums.sum(axis=3, keepdims=True, dtype=np.int64))
    # Without padding, U55 and U65 leave the division to the output scale.
    if mode == "average" and (family is Family.U85 or any(operation.padding)):
        counts = np.maximum(window.counts((x.shape[1], x.shape[2])), 1)
        return np.asarray(np.sign(sums) * ((np.abs(sums) + counts // 2) // counts))
    return sums


def _argmax(operation: Compute, x: Array) -> Array:
    axis = 1 if operation.mode == "argmax_y" else 2
    expected = tuple(1 if index == axis else x.shape[index] for index in (1, 2, 3))
    if operation.shape != expected or any(operation.padding) or operation.accumulator_source != "reset":
        raise Unsupported("it looks for the index of a maximum in only part of an axis")
    return np.asarray(x.argmax(axis=axis, keepdims=True), np.int64)


def resize(operation: Compute, x: Array) -> Array:
    """The resize operation of U85.

    Bilinear weights are whole numbers that add up to the product of the numerators, which the shift removes.
    """
    assert operation.resize is not None
    values = np.subtract(x, operation.ifm.zero_point, dtype=np.int64)
    for axis, scaling in enumerate(operation.resize, start=1):
        values = _resize_axis(values, axis, operation.shape[axis - 1], scaling, operation.mode)
    return np.asarray(values << _RESULT_SHIFT)


def _resize_axis(values: Array, axis: int, size: int, scaling: ResizeAxis, mode: str) -> Array:
    before, fraction = np.divmod(np.arange(size) * scaling.denominator + scaling.offset, scaling.numerator)
    if mode == "nearest":
        before += 2 * fraction >= scaling.numerator
    first: Array = values.take(before, axis, mode="clip")
    if mode != "bilinear":
        return first
    fraction = fraction.reshape(-1, *[1] * (3 - axis))
    return np.asarray(first * (scaling.numerator - fraction) + values.take(before + 1, axis, mode="clip") * fraction)

"""The quantise and dequantise steps of a file that was quantised in training or by another tool."""

from dataclasses import replace
from typing import Any

import numpy as np

from npu_core.graph import Array
from npu_core.importers.lowering.activations import clip
from npu_core.importers.lowering.elementwise import add, multiply
from npu_core.importers.lowering.layout import compact
from npu_core.importers.lowering.view import ROUNDING, Grid, Unsupported, Value, View, constant


def _along(x: Value, numbers: Any, axis: int, block: int = 0) -> Array:
    """Scales or zero points, shaped to broadcast over `x`."""
    given = constant(numbers, "a scale or zero point")
    if block:
        return given.take(np.arange(x.shape[axis]) // block, axis)
    return given.reshape(()) if given.size == 1 else given.reshape((-1,) + (1,) * (x.ndim - 1 - axis % x.ndim))


def _one_grid(scale: Array, zero_point: Array, dtype: np.dtype[Any]) -> Grid:
    if len(np.unique(scale)) > 1 or len(np.unique(zero_point)) > 1:
        raise Unsupported("it gives each channel of an activation its own scale")
    if not 0 < (step := float(np.float32(scale.flat[0]))) < np.inf:
        raise ValueError(f"its scale is {step}")
    return Grid(step, int(zero_point.flat[0]), dtype)


def quantise(
    x: Value,
    scale: Any,
    zero_point: Any,
    dtype: Any,
    axis: int = 1,
    block: int = 0,
    ends: tuple[int, int] | None = None,
) -> Value:
    """The integers of `dtype` that stand for `x`. `ends` are the least and greatest, if not the type's own."""
    stored = np.dtype(dtype)
    if stored.kind not in "iu":
        raise Unsupported(f"it quantises to {stored}")
    scales, zero_points = _along(x, scale, axis, block), _along(x, zero_point, axis, block).astype(np.int64)
    low, high = ends or (np.iinfo(stored).min, np.iinfo(stored).max)
    if not isinstance(x, View):
        return np.asarray(np.clip(np.round(x / scales) + zero_points, low, high), stored)
    given = _one_grid(scales, zero_points, stored)
    least, most = (given.scale * (end - given.zero_point) for end in (low, high))
    grid = _for_npu(given, least, most)
    slack = 1.5 * grid.scale
    floor, ceiling = least if least > grid.bounds[0] + slack else None, most if most < grid.bounds[1] - slack else None
    clipped = clip(x, floor, ceiling)
    assert isinstance(clipped, View)
    return replace(_rounded(clipped, grid), stored_as=given, origin=None)


def _for_npu(grid: Grid, least: float, most: float) -> Grid:
    """The same real values in int8, or in int16 with no zero point."""
    if grid.dtype.itemsize == 1:
        return Grid(grid.scale, grid.zero_point - 128 * (grid.dtype.kind == "u"), np.dtype(np.int8))
    if grid.dtype.itemsize > 2:
        raise Unsupported(f"it quantises an activation to {grid.dtype}")
    return Grid(max(grid.scale, -least / 2**15, most / (2**15 - 1)), 0, np.dtype(np.int16))


def _rounded(x: View, grid: Grid) -> View:
    if x.out.grids.get(x.tensor) == grid:
        return x
    x = compact(x)
    result = x.out.unary(ROUNDING, x.tensor)
    x.out.grids[result] = grid
    if grid.bounds[0] >= 0:
        x.out.non_negative.add(result)
    return x.with_tensor(result)


def dequantise(x: Value, scale: Any, zero_point: Any = None, axis: int = 1, block: int = 0) -> Value:
    scales = _along(x, scale, axis, block).astype(np.float32)
    zero_points = np.zeros((), int) if zero_point is None else _along(x, zero_point, axis, block).astype(np.int64)
    if not isinstance(x, View):
        return np.asarray((x.astype(np.int64) - zero_points).astype(np.float32) * scales)
    if x.stored_as is None:
        raise Unsupported("its input is not quantised to 8 or 16 bits")
    held, wanted = x.stored_as, _one_grid(scales, zero_points, x.stored_as.dtype)
    if held == wanted:
        return replace(x, stored_as=None)
    real = add(multiply(stored_numbers(x), wanted.scale), -wanted.scale * wanted.zero_point)
    assert isinstance(real, View)
    return _rounded(real, _for_npu(wanted, *wanted.bounds))


def stored_numbers(x: View) -> Value:
    """The integers of a quantised value, as reals."""
    assert x.stored_as is not None
    return add(multiply(replace(x, stored_as=None), 1 / x.stored_as.scale), float(x.stored_as.zero_point))


def cast(x: Value, dtype: np.dtype[Any]) -> Value:
    """Every float type is computed as float32."""
    if not isinstance(x, View):
        return x.astype(np.float32 if dtype.kind == "f" else dtype)
    if x.stored_as:
        if dtype.kind == "f":
            return stored_numbers(x)
        if dtype == x.stored_as.dtype:
            return x
    elif x.tensor.dtype.kind == dtype.kind and (dtype.kind == "f" or dtype.itemsize >= 4):
        return x
    raise Unsupported(f"it converts a computed value to {dtype}")

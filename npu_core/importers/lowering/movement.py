"""Operations that move elements without computing: reshapes, transposes, slices, concatenation and padding."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from npu_core.graph import Array, Tensor
from npu_core.graph.options import make_options
from npu_core.importers.lowering.layout import compact, layout_of, offsets, storage_order, store, store_loosely, view_of
from npu_core.importers.lowering.realise import join, realise
from npu_core.importers.lowering.view import (
    Origin,
    Unsupported,
    Value,
    View,
    axis_of,
    checked_shape,
    constant,
    integers,
)

Widths = Sequence[tuple[int, int]]
PadMode = Literal["constant", "reflect", "edge", "wrap"]


def rearrange(x: Value, move: Callable[[Array], Array]) -> Value:
    """Apply to a value any numpy function that only moves, drops or repeats elements."""
    if not isinstance(x, View):
        return np.asarray(move(x))
    index = np.asarray(move(x.index))
    checked_shape(index.shape)
    return x.with_index(index) if index.size else np.zeros(index.shape, np.float32)


def _is_grid(index: Array) -> bool:
    """Whether each axis moves through the tensor in the same way wherever the others are."""
    for _ in range(index.ndim - 1):
        corner = index[(slice(None), *[slice(1)] * (index.ndim - 1))]
        if not (index - corner == index[0] - corner[0]).all():
            return False
        index = index[0]
    return True


def reshape(x: Value, shape: Sequence[int]) -> Value:
    result = rearrange(x, lambda array: array.reshape(shape))
    if not isinstance(x, View) or not isinstance(result, View):
        return result
    if result.shape == x.shape:
        return x
    if _is_grid(result.index) or _is_grid(result.index // max(x.tensor.shape[-1:], default=1)):
        return result
    ordered = realise(x.out, x.tensor, x.index)  # the new axes cut across those in memory
    return View(x.out, ordered, x.out.positions(result.shape), stored_as=x.stored_as)


def transpose(x: Value, order: Sequence[int]) -> Value:
    return rearrange(x, lambda array: array.transpose(order))


def swap_axes(x: Value, first: int, second: int) -> Value:
    return rearrange(x, lambda array: array.swapaxes(first, second)) if x.ndim > 1 else x


def squeeze(x: Value, axes: Sequence[int] | None = None) -> Value:
    return rearrange(x, lambda array: array.squeeze(None if axes is None else tuple(axes)))


def unsqueeze(x: Value, axes: Sequence[int]) -> Value:
    return rearrange(x, lambda array: np.expand_dims(array, tuple(axes)))


def broadcast(x: Value, shape: Sequence[int]) -> Value:
    full = checked_shape(np.broadcast_shapes(x.shape, tuple(shape)))
    if full == x.shape:
        return x
    result = rearrange(x, lambda array: np.broadcast_to(array, full))
    if isinstance(x, View) and isinstance(result, View):
        return replace(result, origin=Origin("broadcast", x))
    return result


def tile(x: Value, repeats: Sequence[int]) -> Value:
    x = reshape(x, (1,) * (len(repeats) - x.ndim) + x.shape)
    repeats = (1,) * (x.ndim - len(repeats)) + tuple(repeats)
    shape = checked_shape(size * count for size, count in zip(x.shape, repeats, strict=True))
    if all(1 in pair for pair in zip(x.shape, repeats, strict=True)):
        return broadcast(x, shape)
    return rearrange(x, lambda array: np.tile(array, repeats))


def take(x: Value, indices: Any, axis: int) -> Value:
    """The entries at `indices` along an axis, as `numpy.take` gives them."""
    axis = axis_of(x, axis)
    if isinstance(indices, View):
        return _look_up(x, indices, axis)
    wanted = np.asarray(indices, np.int64)
    checked_shape((*x.shape[:axis], *wanted.shape, *x.shape[axis + 1 :]))
    if isinstance(x, View):
        steps = offsets(x.index, axis)
        if np.diff(steps, 2).any() and np.ptp(steps) >= x.tensor.shape[-1]:
            x = compact(x, force=True)  # an axis that is several in memory would be cut into many pieces
    return rearrange(x, lambda array: array.take(wanted, axis))


def take_along(x: Value, indices: Any, axis: int) -> Value:
    """One entry along an axis for each of `indices`, which may cover only a corner of the other axes."""
    wanted, axis = constant(indices, "its index"), axis_of(x, axis)
    corner = tuple(slice(None if each == axis else size) for each, size in enumerate(wanted.shape))
    return rearrange(x, lambda array: np.take_along_axis(array[corner], wanted, axis))


def _look_up(table: Value, indices: View, axis: int) -> View:
    """An embedding: rows of a constant table, chosen at run time."""
    out, rows = indices.out, constant(table, "the table of a look-up by computed indices")
    if indices.tensor.dtype != np.int32 or indices.stored_as:
        raise Unsupported("its indices are not int32 or int64")
    chosen = realise(out, indices.tensor, indices.index)
    shape = (*rows.shape[:axis], *indices.shape, *rows.shape[axis + 1 :])
    result = out.tensor(chosen, shape, dtype=np.float32)
    return out.view(out.add("GATHER", [out.reals(rows), chosen], result, make_options("Gather", axis=axis)))


def narrow(x: Value, axis: int, start: int | None, stop: int | None, step: int = 1) -> Value:
    """`x[start:stop:step]` along an axis."""
    size = x.shape[axis]
    wanted = np.arange(*slice(start, stop, step).indices(size))
    return x if len(wanted) == size and step > 0 else take(x, wanted, axis)


def split(x: Value, sizes: Sequence[int], axis: int) -> list[Value]:
    if sum(sizes) != x.shape[axis]:
        raise ValueError(f"parts of {list(sizes)} do not make up an axis of {x.shape[axis]}")
    ends = np.cumsum(sizes).tolist()
    return [narrow(x, axis, end - size, end) for size, end in zip(sizes, ends, strict=True)]


def chunks(x: Value, size: int, axis: int) -> list[Value]:
    """Parts of `size`; the last may be shorter."""
    return [narrow(x, axis, start, start + size) for start in range(0, x.shape[axis], size)]


def concatenate(values: Sequence[Value], axis: int) -> Value:
    parts = [value for value in values if value.size] or list(values[:1])
    views = [part for part in parts if isinstance(part, View)]
    axis = axis_of(parts[0], axis)
    if len({part.shape[:axis] + part.shape[axis + 1 :] for part in parts}) > 1:
        raise ValueError(f"the shapes {[list(part.shape) for part in parts]} cannot be joined along axis {axis}")
    checked_shape([sum(part.size for part in parts)])
    if not views:
        return np.concatenate([constant(part) for part in parts], axis)
    if len(parts) == 1:
        return parts[0]
    if any(view.tensor.dtype.kind != "f" for view in views):
        raise Unsupported("it joins integers")
    leader = max(views, key=lambda view: (sum(size > 1 for size in view.shape), view.size))
    out, layout = leader.out, layout_of(leader, storage_order(leader, [axis]))
    tensors: list[Tensor] = []
    columns: list[Array] = []
    for part in parts:
        if isinstance(part, View) and layout[-1] == axis:
            tensor, places = store_loosely(part, layout)
        else:
            tensor, places = store(out, part, layout), np.arange(part.shape[axis])
        tensors.append(tensor)
        columns.append(places + sum(map(len, columns)))
    along, shape = layout.index(axis), list(tensors[0].shape)
    shape[along] = sum(tensor.shape[along] for tensor in tensors)
    if len(layout) > 4 or (len(layout) == 4 and shape[0] > 1):  # the NPU has three axes
        outer, inner = math.prod(shape[:along]), math.prod(shape[along + 1 :])
        images = [out.reshape(tensor, (1, outer, tensor.shape[along], inner)) for tensor in tensors]
        joined = out.reshape(join(out, images, 2), shape)
    else:
        joined = join(out, tensors, along)
    return view_of(out, joined, layout, leader.ndim, np.concatenate(columns) if layout[-1] == axis else None)


def stack(values: Sequence[Value], axis: int) -> Value:
    return concatenate([unsqueeze(value, [axis]) for value in values], axis)


def pad(x: Value, widths: Widths, mode: PadMode = "constant", fill: float = 0.0) -> Value:
    """`widths` holds (before, after) for each axis. A negative width crops."""
    for axis, (before, after) in enumerate(widths):
        x = narrow(x, axis, max(-before, 0), x.shape[axis] - max(-after, 0))
    widths = [(max(before, 0), max(after, 0)) for before, after in widths]
    checked_shape(size + sum(width) for size, width in zip(x.shape, widths, strict=True))
    padded = [axis for axis, width in enumerate(widths) if any(width)]
    if mode != "constant":
        for axis in padded:
            x = take(x, np.pad(np.arange(x.shape[axis]), widths[axis], mode), axis)
        return x
    if not isinstance(x, View):
        return np.pad(x, widths, constant_values=fill) if padded else x
    if not padded:
        return x
    layout = layout_of(x, storage_order(x, padded))
    if fill == 0 and len(layout) <= 4:
        stored = [(0, 0) if axis is None else widths[axis] for axis in layout]
        return view_of(x.out, x.out.pad_axes(store(x.out, x, layout), stored), layout, x.ndim)
    result: Value = x
    for axis in padded:
        ends = [np.full((*result.shape[:axis], width, *result.shape[axis + 1 :]), fill) for width in widths[axis]]
        result = concatenate([ends[0], result, ends[1]], axis)
    if isinstance(result, View) and fill <= np.finfo(np.float32).min:
        return replace(result, origin=Origin("infinite padding", x, widths))
    return result


def depth_to_space(x: Value, block: int, *, channels_first: bool) -> Value:
    """A pixel shuffle. With `channels_first`, as in PyTorch, each output channel's pixels are adjacent channels."""
    *outer, channels, height, width = x.shape
    depth = channels // block**2
    split_channels = (depth, block, block) if channels_first else (block, block, depth)
    order = (0, 1, 4, 2, 5, 3) if channels_first else (0, 3, 4, 1, 5, 2)
    moved = transpose(reshape(x, (-1, *split_channels, height, width)), order)
    return reshape(moved, (*outer, depth, height * block, width * block))


def space_to_depth(x: Value, block: int, *, channels_first: bool) -> Value:
    *outer, channels, height, width = x.shape
    blocks = reshape(x, (-1, channels, height // block, block, width // block, block))
    moved = transpose(blocks, (0, 1, 3, 5, 2, 4) if channels_first else (0, 3, 5, 1, 2, 4))
    return reshape(moved, (*outer, channels * block**2, height // block, width // block))


def positions_of(x: Value) -> Array:
    """Each element's position in the flattened value. Rearranged as a view of `x` was, they say what it covers."""
    return np.arange(x.size).reshape(x.shape)


def overwrite(x: Value, positions: Array, updates: Value) -> Value:
    """`x` with `updates` at the given positions of its flattened form."""
    updates = broadcast(updates, positions.shape)
    sources = np.arange(x.size)
    sources[positions.ravel()] = x.size + np.arange(positions.size)
    changed = (sources >= x.size).reshape(x.shape)
    for axis, size in enumerate(x.shape):
        lines = np.moveaxis(changed, axis, 0).reshape(size, -1)
        if (lines == lines[:, :1]).all() and lines.any():  # whole slices along this axis
            where = np.flatnonzero(lines[:, 0])
            new = take(reshape(updates, [-1]), sources.reshape(x.shape).take(where, axis) - x.size, 0)
            parts = np.split(np.arange(size), np.flatnonzero(np.diff(lines[:, 0])) + 1)
            pieces = [
                take(new, np.searchsorted(where, part), axis) if part[0] in where else take(x, part, axis)
                for part in parts
            ]
            return concatenate(pieces, axis)
    both = concatenate([reshape(x, [-1]), reshape(updates, [-1])], 0)
    return take(both, sources.reshape(x.shape), 0)


def full(shape: Any, fill: Any, dtype: Any = None) -> Array:
    return np.full(checked_shape(integers(shape)), constant(fill).reshape(()), dtype)


def arange(start: Any, stop: Any, step: Any) -> Array:
    first, last, stride = (constant(each).reshape(()) for each in (start, stop, step))
    [count] = checked_shape([max(math.ceil((last.item() - first.item()) / stride.item()), 0)])
    return np.asarray(first + stride * np.arange(count), np.result_type(first, last, stride))


def on_constants(function: np.ufunc) -> Callable[..., Array]:
    """A numpy function as an operator, with the limit on the size of its result."""

    def apply(*operands: Any) -> Array:
        arrays = [constant(each) for each in operands[: function.nin]]
        checked_shape(np.broadcast_shapes(*(array.shape for array in arrays)))
        return np.asarray(function(*arrays))

    return apply

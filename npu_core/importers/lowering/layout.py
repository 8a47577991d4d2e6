"""Chooses the order in which an operator reads a view, so that as little data moves as possible."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from npu_core.graph import Array, Tensor
from npu_core.importers.lowering.realise import FEW_RUNS, fitted, realise, runs
from npu_core.importers.lowering.view import Lowering, Value, View

Layout = Sequence[int | None]
"""For each axis of a tensor, the axis of the view that it holds, or None for an added axis of size 1."""

NHWC: Layout = (0, 2, 3, 1)


def offsets(index: Array, axis: int) -> Array:
    """How the position in the tensor changes along one axis, from the first element."""
    line: Array = index[tuple(slice(None) if each == axis else 0 for each in range(index.ndim))]
    return np.asarray(line - line[0], np.int64)


def storage_order(x: View, including: Sequence[int] = ()) -> list[int]:
    """The view's axes that are longer than 1, outermost in memory first, with a place for each of `including`."""
    spans = {axis: int(np.ptp(offsets(x.index, axis))) for axis in range(x.ndim) if x.shape[axis] > 1}
    order = sorted((axis for axis in spans if spans[axis]), key=lambda axis: -spans[axis])
    for axis in sorted({*spans, *including} - set(order)):
        if axis == 1 and x.ndim > 2 and x.tensor.shape[-1:] == (1,):  # the channel of a one-channel image
            order.append(axis)
        else:
            order.insert(max((order.index(before) + 1 for before in order if before < axis), default=0), axis)
    return order


def layout_of(x: View, order: Sequence[int] | None = None) -> Layout:
    """The layout with the axes in `order`, by default the storage order. It is the tensor's own if that fits."""
    order = storage_order(x) if order is None else order
    return [None if place is None else order[place] for place in fitted([x.shape[axis] for axis in order], x.tensor)]


def arranged(array: Array, layout: Layout) -> Array:
    held = [axis for axis in layout if axis is not None]
    moved = array.transpose([*(axis for axis in range(array.ndim) if axis not in held), *held])
    return moved.reshape([1 if axis is None else array.shape[axis] for axis in layout])


def store(out: Lowering, x: Value, layout: Layout) -> Tensor:
    """A tensor that holds `x` in the given layout."""
    if isinstance(x, View):
        return realise(out, x.tensor, arranged(x.index, layout))
    return out.reals(arranged(x, layout))


def view_of(out: Lowering, tensor: Tensor, layout: Layout, rank: int, columns: Array | None = None) -> View:
    """The inverse of `store`, or with `columns` of `store_loosely`."""
    index = out.positions(tensor.shape)
    if columns is not None and not np.array_equal(columns, np.arange(tensor.shape[-1])):
        index = index[..., columns]
    sizes = {axis: size for axis, size in zip(layout, index.shape, strict=True) if axis is not None}
    index = index.reshape(list(sizes.values())).transpose(np.argsort(list(sizes)).tolist())
    return View(out, tensor, index.reshape([sizes.get(axis, 1) for axis in range(rank)]))


def store_loosely(x: View, layout: Layout, *, spare_columns: bool = False) -> tuple[Tensor, Array]:
    """Like `store`, but the last axis may stay in any order; the second result says where each of its entries is.

    A layer with weights takes the order into them, so a channel shuffle costs nothing. With `spare_columns`, it also
    takes entries that are not wanted, if they are too scattered to slice away.
    """
    index, columns = _loosened(x.tensor, arranged(x.index, layout), spare_columns)
    return realise(x.out, x.tensor, index), columns


def _loosened(tensor: Tensor, index: Array, spare_columns: bool) -> tuple[Array, Array]:
    steps = offsets(index, index.ndim - 1)
    ordered = np.unique(steps)
    if len(ordered) < len(steps) or len(runs(steps)) == 1 or not (index - index[..., :1] == steps).all():
        return index, np.arange(len(steps))
    width = tensor.shape[-1]
    first = index[..., :1] % width
    in_one_row = first.min() == first.max() and first.min() + ordered[0] >= 0 and first.min() + ordered[-1] < width
    if spare_columns and in_one_row and len(runs(ordered)) > FEW_RUNS and width <= 4 * len(steps):
        return index[..., :1] - first + np.arange(width, dtype=index.dtype), steps + first.min()
    return index[..., np.argsort(steps)], np.searchsorted(ordered, steps)


def is_whole(x: View) -> bool:
    """Whether the view is as large as its tensor, so that elementwise work on the tensor wastes nothing."""
    return x.size >= x.tensor.size


def compact(x: View, *, force: bool = False) -> View:
    """The same value on a tensor that holds nothing else. With `force`, its axes are the tensor's too."""
    if is_whole(x) and not force:
        return x
    if x not in x.out.compacted:
        layout = layout_of(x)
        view = view_of(x.out, store(x.out, x, layout), layout, x.ndim)
        x.out.compacted[x] = View(x.out, view.tensor, view.index, stored_as=x.stored_as)
    return x.out.compacted[x]


@dataclass(frozen=True)
class Rows:
    """A view's vectors along one axis, stored along the last axis of `tensor` in whatever order came cheapest."""

    out: Lowering
    tensor: Tensor
    axis: int
    columns: Array
    """Where each entry of a vector is along the tensor's last axis."""
    numbers: Array
    """Which row of the tensor each vector is; the view's shape without `axis`."""

    def result(self, tensor: Tensor, columns: Array | None = None) -> View:
        """The view of a tensor that holds a new vector for each row."""
        width = tensor.shape[-1]
        columns = np.arange(width) if columns is None else columns
        index = self.numbers[..., None] * width + columns.astype(np.int32)
        return View(self.out, tensor, np.moveaxis(index, -1, self.axis))


def as_rows(x: View, axis: int, *, spare_columns: bool = False) -> Rows:
    others = [each for each in storage_order(x) if each != axis]
    layout = layout_of(x, [*others, axis])
    if layout[-1] != axis:
        layout = [*[None] * (3 - len(others)), *others, axis]
    index, columns = _loosened(x.tensor, arranged(x.index, layout), spare_columns)
    flat = index.reshape(-1, index.shape[-1])
    order = np.argsort(flat[:, 0], kind="stable")
    if index.size == x.tensor.size and np.array_equal(flat[order], x.out.positions(flat.shape)):
        own = x.tensor.shape[-1:] == index.shape[-1:]
        tensor, numbers = x.tensor if own else x.out.reshape(x.tensor, index.shape), np.argsort(order)
    else:
        tensor, numbers = realise(x.out, x.tensor, index), np.arange(len(flat))
    numbered = (
        numbers.astype(np.int32).reshape([x.shape[each] for each in others]).transpose(np.argsort(others).tolist())
    )
    return Rows(x.out, tensor, axis, columns, numbered.reshape(x.shape[:axis] + x.shape[axis + 1 :]))

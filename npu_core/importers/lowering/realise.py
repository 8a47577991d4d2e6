"""Writes the operators that give a tensor's elements in the order of an index.

The index is factorised into digits, as a number is in a mixed radix: each element's position is a base plus one offset
from each digit. Digits that skip or repeat elements become slices, and digits that are out of order a transpose.
"""

import math
from collections.abc import Sequence
from functools import reduce
from itertools import pairwise

import numpy as np

from npu_core.graph import Array, Tensor
from npu_core.graph.options import make_options
from npu_core.importers.lowering.view import Lowering

FEW_RUNS = 8
_MOST_RUNS = 48
_MOST_SELECTED_CHANNELS = 2048
_MOST_INTERLEAVED = 4
_MOST_CONCATENATED = 10  # TFLM's limit


def realise(out: Lowering, tensor: Tensor, index: Array) -> Tensor:
    """A tensor that holds `tensor.flat[index]`."""
    if index.size == tensor.size and np.array_equal(index, out.positions(index.shape)):
        return out.reshape(tensor, index.shape)
    return out.reshape(_gather(out, tensor, int(index.flat[0]), _digits(index)), index.shape)


def runs(indices: Array) -> list[Array]:
    """The stretches of consecutive numbers."""
    return np.split(indices, np.flatnonzero(np.diff(indices) != 1) + 1)


def fitted(sizes: Sequence[int], like: Tensor) -> list[int | None]:
    """For each axis of a tensor, which of `sizes` it has. Axes of size 1 go where `like` has them, or in front."""
    if list(sizes) == [size for size in like.shape if size > 1]:
        places = iter(range(len(sizes)))
        return [next(places) if size > 1 else None for size in like.shape]
    return [*[None] * (4 - len(sizes)), *range(len(sizes))]


def join(out: Lowering, parts: Sequence[Tensor], axis: int) -> Tensor:
    """A concatenation of any number of parts."""
    while len(parts) > 1:
        starts = range(0, len(parts), _MOST_CONCATENATED)
        parts = [out.concatenate(parts[start : start + _MOST_CONCATENATED], axis) for start in starts]
    return parts[0]


def _digits(index: Array) -> list[Array]:
    """The offsets of each digit, outermost first. Each starts at 0."""
    digits: list[Array] = []
    rest, length = index.ravel(), 1
    for size in reversed(index.shape):
        length *= size
        if length > 1 and _splits(rest, length):
            digits[:0] = factorise(rest[:length].astype(np.int64) - rest[0])
            rest, length = rest[::length], 1
    return digits


def _splits(offsets: Array, length: int) -> bool:
    rows = offsets.reshape(-1, length)
    first = rows[0] - rows[0, 0]
    return np.array_equal(rows[-1] - rows[-1, 0], first) and bool((rows - rows[:, :1] == first).all())


def factorise(offsets: Array) -> list[Array]:
    """The digits of one axis, outermost first."""
    changes = np.flatnonzero(np.diff(offsets, 2))
    if changes.size:
        candidates = np.arange(2, offsets.size // 2 + 1)
        for length in (int(changes[0]) + 2, *candidates[offsets.size % candidates == 0]):
            if offsets.size % length == 0 and _splits(offsets, length):
                return [*factorise(offsets[::length]), *factorise(offsets[:length])]
    return [offsets]


def _joint(digits: Sequence[Array]) -> Array:
    return reduce(lambda outer, inner: np.add.outer(outer, inner).ravel(), digits, np.zeros(1, np.int64))


def _gather(out: Lowering, tensor: Tensor, base: int, digits: list[Array]) -> Tensor:
    for place, digit in enumerate(digits):
        if not digit.any():
            once = _gather(out, tensor, base, digits[:place] + digits[place + 1 :])
            outer = math.prod(map(len, digits[:place]))
            return join(out, [out.reshape(once, (1, 1, outer, once.size // outer))] * len(digit), 3)
    spans = list(pairwise(_strides(tensor, base, digits)))
    members = [_within(digits, outer, inner) for outer, inner in spans]
    sizes = [outer // inner for outer, inner in spans]
    wanted = [
        (base % outer + _joint([digits[place] for place in places])) // inner
        for (outer, inner), places in zip(spans, members, strict=True)
    ]
    axes = fitted(sizes, tensor)
    x = out.reshape(tensor, [1 if axis is None else sizes[axis] for axis in axes])
    x = _select(out, x, [np.zeros(1, int) if axis is None else wanted[axis] for axis in axes])
    held = [place for places in members for place in places]
    return _permute(out, x, [len(digits[place]) for place in held], np.argsort(held).tolist())


def _within(digits: Sequence[Array], outer: int, inner: int) -> list[int]:
    """The digits that move along the axis between two strides."""
    return [place for place, digit in enumerate(digits) if (digit % outer).any() and not (digit % inner).any()]


def _strides(tensor: Tensor, base: int, digits: Sequence[Array]) -> list[int]:
    """The size, then the strides, of a shape for the tensor in which every digit moves along one axis."""

    def separates(stride: int) -> bool:
        inner = [digit for digit in digits if (digit % stride).any()]
        low, high = (base % stride + sum(int(extreme(digit)) for digit in inner) for extreme in (np.min, np.max))
        return low >= 0 and high < stride

    own = {math.prod(tensor.shape[axis:]) for axis in range(len(tensor.shape) + 1)}
    coarse = sorted(filter(separates, own), reverse=True)
    strides = set(coarse)
    for outer, inner in pairwise(coarse):
        group = [digits[place] for place in _within(digits, outer, inner)]
        many_pixels = inner == 1 and outer <= min(_MOST_SELECTED_CHANNELS, 4 * tensor.size // outer)
        if len(group) > 1 and not many_pixels and len(runs(_joint(group) // inner)) > _MOST_INTERLEAVED:
            for stride in sorted({int(np.gcd.reduce(digit, initial=outer)) for digit in group}, reverse=True):
                if separates(stride) and all(stride % other == 0 or other % stride == 0 for other in strides):
                    strides.add(stride)
    return sorted(strides, reverse=True)


def _select(out: Lowering, x: Tensor, wanted: Sequence[Array]) -> Tensor:
    """The given positions along each axis."""
    if len(x.shape) <= 4:
        plain = [len(runs(indices)) == 1 for indices in wanted]
        begin = [int(indices[0]) if is_plain else 0 for indices, is_plain in zip(wanted, plain, strict=True)]
        sizes = [len(each) if is_plain else size for each, is_plain, size in zip(wanted, plain, x.shape, strict=True)]
        x = out.window(x, begin, [start + size for start, size in zip(begin, sizes, strict=True)])
        wanted = [indices - start for indices, start in zip(wanted, begin, strict=True)]
    for axis, indices in enumerate(wanted):
        if np.array_equal(indices, np.arange(x.shape[axis])):
            continue
        if len(x.shape) == 4 and x.shape[0] == 1 and axis > 0:
            x = _take(out, x, axis, indices)
            continue
        before, after = x.shape[:axis], x.shape[axis + 1 :]
        image = (1, math.prod(before), x.shape[axis], math.prod(after)) if after else (1, 1, -1, x.shape[axis])
        x = out.reshape(x, [x.size // x.shape[axis] if size < 0 else size for size in image])
        x = out.reshape(_take(out, x, 2 if after else 3, indices), (*before, len(indices), *after))
    return x


def _take(out: Lowering, x: Tensor, axis: int, indices: Array) -> Tensor:
    """Some rows, columns or channels of one image."""
    parts, steps = runs(indices), np.unique(np.diff(indices))
    shape = (*x.shape[:axis], len(indices), *x.shape[axis + 1 :])
    if len(parts) > 1 and axis < 3 and len(steps) == 1 and steps[0] > 1:
        x = out.slice(x, axis, int(indices[0]), x.shape[axis])
        return out.thin(x, [int(steps[0]) if each == axis else 1 for each in range(4)], shape)
    can_multiply = x.dtype.kind == "f" and max(x.shape[axis], len(indices)) <= _MOST_SELECTED_CHANNELS
    if axis == 3 and can_multiply and (len(parts) > FEW_RUNS or len(indices) < 2 * len(parts) > 4):
        return _select_channels(out, x, indices)
    if len(parts) <= _MOST_RUNS:
        return join(out, [out.slice(x, axis, int(part[0]), int(part[-1]) + 1) for part in parts], axis)
    if can_multiply:
        swap = (0, 3, 2, 1) if axis == 1 else (0, 1, 3, 2)
        return out.transpose(_select_channels(out, out.transpose(x, swap), indices), swap)
    return out.add("GATHER", [x, out.constant(indices)], out.tensor(x, shape), make_options("Gather", axis=axis))


def _select_channels(out: Lowering, x: Tensor, channels: Array) -> Tensor:
    """A 1×1 convolution that copies channels, which is quicker than many narrow slices and is exact in integers."""
    weights = (channels[:, None] == np.arange(x.shape[3]))[:, None, None, :]
    result = out.conv(x, out.reals(weights), out.reals(np.zeros(len(channels))), padding="VALID")
    out.selections[out.operators[-1]] = channels
    if x in out.grids:
        out.grids[result] = out.grids[x]
    return result


def _permute(out: Lowering, x: Tensor, sizes: list[int], order: list[int]) -> Tensor:
    """`x`, read as having `sizes`, transposed into `order`. The shape of the result is left to the caller."""
    blocks = [block.tolist() for block in runs(np.array(order, int))]
    if len(blocks) <= 1:
        return x
    held = sorted(blocks)
    lengths = [math.prod(sizes[axis] for axis in block) for block in held]
    if len(blocks) == 3 and blocks == held[::-1]:
        return out.transpose(out.reshape(x, (1, *lengths)), (0, 3, 2, 1))
    first = next(place for place, block in enumerate(blocks) if block != held[place])
    moved = held.index(blocks[first])
    cuts = (0, first, moved, moved + 1, len(held))
    x = _swap(out, x, *(math.prod(lengths[start:stop]) for start, stop in pairwise(cuts)))
    held.insert(first, held.pop(moved))
    now = [axis for block in held for axis in block]
    return _permute(out, x, [sizes[axis] for axis in now], [now.index(axis) for axis in order])


def _swap(out: Lowering, x: Tensor, outer: int, first: int, second: int, inner: int) -> Tensor:
    """Exchange the middle two of four axes. A short one, as in a pixel shuffle, takes only a few copies."""
    if inner == 1:
        return out.transpose(out.reshape(x, (1, outer, first, second)), (0, 1, 3, 2))
    if second <= _MOST_INTERLEAVED:
        x = out.reshape(x, (1, outer, first, second * inner))
        return join(out, [out.slice(x, 3, part * inner, (part + 1) * inner) for part in range(second)], 2)
    if first <= _MOST_INTERLEAVED:
        x = out.reshape(x, (1, outer, first * second, inner))
        return join(out, [out.slice(x, 2, part * second, (part + 1) * second) for part in range(first)], 3)
    return out.transpose(out.reshape(x, (outer, first, second, inner)), (0, 2, 1, 3))

"""Dense layers and matrix products."""

import math
from collections.abc import Sequence

import numpy as np

from npu_core.graph import Array
from npu_core.graph.options import make_options
from npu_core.importers.lowering.elementwise import add
from npu_core.importers.lowering.layout import as_rows, storage_order, store
from npu_core.importers.lowering.movement import broadcast, reshape, squeeze, swap_axes, transpose, unsqueeze
from npu_core.importers.lowering.view import Unsupported, Value, View, axis_of, checked_shape


def spread(weights: Array, columns: Array, width: int) -> Array:
    """Weights for an input of `width` channels that holds those of their last axis at `columns`."""
    if weights.shape[-1] != len(columns):
        raise ValueError(f"the weights take {weights.shape[-1]} channels, and the input has {len(columns)}")
    if np.array_equal(columns, np.arange(width)):
        return weights
    moved = np.zeros((*weights.shape[:-1], width), np.float32)
    moved[..., columns] = weights
    return moved


def dense(x: Value, axis: int, weights: Array, bias: Array | None = None) -> Value:
    """Multiply each vector along `axis` by `weights`, which are [out, in]."""
    axis = axis_of(x, axis)
    checked_shape([x.size // max(x.shape[axis], 1), len(weights)])
    offsets = np.zeros(len(weights), np.float32) if bias is None else np.broadcast_to(bias, len(weights))
    if not isinstance(x, View):
        return np.asarray(np.moveaxis(np.moveaxis(x, axis, -1) @ weights.T + offsets, -1, axis))
    out, rows = x.out, as_rows(x, axis, spare_columns=True)
    *outer, width = rows.tensor.shape
    weights = spread(weights, rows.columns, width)
    if math.prod(outer) == 1 and x.ndim != 4:
        return rows.result(out.dense(out.reshape(rows.tensor, (1, width)), out.reals(weights), out.reals(offsets)))
    image = out.reshape(rows.tensor, (1, math.prod(outer[:-1]), math.prod(outer[-1:]), width))
    return rows.result(out.conv(image, out.reals(weights[:, None, None]), out.reals(offsets), padding="VALID"))


def linear(x: Value, weights: Value, bias: Value | None = None) -> Value:
    product = matmul(x, swap_axes(weights, -1, -2))
    return product if bias is None else add(product, bias)


def matmul(a: Value, b: Value) -> Value:
    """As `numpy.matmul`."""
    if b.ndim == 1:
        return squeeze(matmul(a, unsqueeze(b, [1])), [-1])
    if a.ndim == 1:
        return squeeze(matmul(unsqueeze(a, [0]), b), [-2])
    if a.shape[-1] != b.shape[-2]:
        raise ValueError(f"matrices of shape {list(a.shape)} and {list(b.shape)} cannot be multiplied")
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    shape = checked_shape((*batch, a.shape[-2], b.shape[-1]))
    if not isinstance(a, View) and not isinstance(b, View):
        return np.asarray(a @ b)
    if not isinstance(b, View) and math.prod(b.shape[:-2]) == 1:
        return reshape(dense(a, -1, b.reshape(b.shape[-2:]).T), shape)
    if not isinstance(a, View) and math.prod(a.shape[:-2]) == 1:
        return reshape(dense(b, -2, a.reshape(a.shape[-2:])), shape)
    out = next(each.out for each in (a, b) if isinstance(each, View))
    a, b = (reshape(broadcast(each, (*batch, 1, 1)), (-1, *each.shape[-2:])) for each in (a, b))
    flipped = isinstance(b, View) and storage_order(b)[-1:] == [1]
    pair = [store(out, a, (None, 0, 1, 2)), store(out, b, (None, 0, 2, 1) if flipped else (None, 0, 1, 2))]
    result = out.tensor(pair[0], (1, a.shape[0], *shape[-2:]))
    return reshape(out.view(out.add("BATCH_MATMUL", pair, result, make_options("BatchMatMul", adjY=flipped))), shape)


def einsum(equation: str, operands: Sequence[Value]) -> Value:
    """Products and transposes in Einstein's notation. Letters must not repeat within an operand."""
    left, arrow, right = equation.replace(" ", "").partition("->")
    terms = left.split(",")
    unnamed = max(each.ndim - len(term.replace("...", "")) for term, each in zip(terms, operands, strict=True))
    dots = "".join(map(str, range(unnamed)))
    if not arrow:
        right = "..." + "".join(sorted(letter for letter in left if letter.isalpha() and left.count(letter) == 1))
    right = right.replace("...", dots)
    terms = [
        term.replace("...", dots[unnamed - each.ndim + len(term) - 3 :])
        for term, each in zip(terms, operands, strict=True)
    ]
    if any(len(set(term)) < len(term) for term in terms):
        raise Unsupported("it takes a diagonal")
    x, letters = operands[0], terms[0]
    for place in range(1, len(operands)):
        x, letters = _contract(x, letters, operands[place], terms[place], right + "".join(terms[place + 1 :]))
    for axis in reversed([axis for axis, letter in enumerate(letters) if letter not in right]):
        x = squeeze(dense(x, axis, np.ones((1, x.shape[axis]), np.float32)), [axis])
    letters = "".join(letter for letter in letters if letter in right)
    return transpose(x, [letters.index(letter) for letter in right])


def _contract(a: Value, first: str, b: Value, second: str, kept: str) -> tuple[Value, str]:
    sizes = dict(zip(second + first, b.shape + a.shape, strict=True))
    batch = "".join(letter for letter in first if letter in second and letter in kept)
    summed = "".join(letter for letter in first if letter in second and letter not in kept)
    rows = "".join(letter for letter in first if letter not in second)
    columns = "".join(letter for letter in second if letter not in first)

    def grouped(x: Value, letters: str, *groups: str) -> Value:
        ordered = transpose(x, [letters.index(letter) for letter in "".join(groups)])
        return reshape(ordered, [math.prod(sizes[letter] for letter in group) for group in groups])

    product = matmul(grouped(a, first, batch, rows, summed), grouped(b, second, batch, summed, columns))
    return reshape(product, [sizes[letter] for letter in batch + rows + columns]), batch + rows + columns

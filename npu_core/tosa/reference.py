"""Runs a TOSA graph as the specification's integer profile defines it: what a compiled .tosa is compared with.

Values are held as int64 and wrapped to each tensor's type. Each function takes the operator and its inputs' values.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from npu_core.support.errors import InputError
from npu_core.support.flatbuffer import Table
from npu_core.tosa.read import BITS, TosaGraph, TosaOperator, TosaTensor

Values = NDArray[Any]
_BILINEAR, _DOUBLE_ROUND = 2, 3


def run_reference(graph: TosaGraph, inputs: Sequence[Values]) -> list[Values]:
    """The outputs for one sample. Raises `InputError` for an operator that is not covered, or that makes no sense."""
    known = {
        tensor: _wrapped(np.reshape(values, tensor.shape), tensor)
        for tensor, values in zip(graph.inputs, inputs, strict=True)
    }
    for operator in graph.operators:
        if operator.kind in ("CONST", "CONST_SHAPE"):
            continue
        if operator.kind not in _OPERATORS:
            raise InputError(f"The TOSA reference does not cover {operator.kind}.")
        try:
            (result,) = operator.outputs
            operands = [known[tensor] if tensor in known else _constant(tensor) for tensor in operator.inputs]
            values = np.asarray(_OPERATORS[operator.kind](operator, *operands))
            if values.shape != result.shape:
                raise ValueError(f"it gives the shape {list(values.shape)}, not {list(result.shape)}")
        except (ValueError, IndexError, TypeError) as error:
            raise InputError(f"The TOSA reference cannot run a {operator.kind}: {error}.") from error
        known[result] = _wrapped(values, result)
    return [known[tensor] if tensor in known else _constant(tensor) for tensor in graph.outputs]


def _wrapped(values: Values, tensor: TosaTensor) -> Values:
    if tensor.type == "bool":
        return np.asarray(values != 0, np.int64)
    spare = 64 - BITS[tensor.type]
    return np.asarray(values.astype(np.int64) << spare >> spare)


def _constant(tensor: TosaTensor) -> Values:
    """Elements are packed from the low bits up, in all widths."""
    width, count = BITS[tensor.type], int(np.prod(tensor.shape))
    if count and not tensor.data:
        raise InputError(f"The TOSA graph reads {tensor.name!r}, which nothing before it writes.")
    raw = np.frombuffer(tensor.data, np.uint8)
    if width == 4:
        raw = np.stack([raw & 15, raw >> 4], axis=1).ravel()
    words = np.zeros((count, 8), np.uint8)
    words[:, : (width + 7) // 8] = raw[: count * ((width + 7) // 8)].reshape(count, (width + 7) // 8)
    return _wrapped(words.view("<i8").reshape(tensor.shape), tensor)


def _attributes(operator: TosaOperator) -> Table:
    if operator.attributes is None:
        raise ValueError("it has no attributes")
    return operator.attributes


def _lists(operator: TosaOperator, count: int) -> list[list[int]]:
    return [_attributes(operator).numbers(field, "i4").tolist() for field in range(count)]


def _axis(operator: TosaOperator) -> int:
    return int(_attributes(operator).scalar(0, "i"))


def _clipped(values: Values, tensor: TosaTensor, unsigned: bool = False) -> Values:
    low = 0 if unsigned else -(1 << BITS[tensor.type] - 1)
    clipped: Values = np.clip(values, low, low + (1 << BITS[tensor.type]) - 1)
    return clipped


def _taps(
    x: Values,
    result: TosaTensor,
    kernel: Sequence[int],
    pad: Sequence[int],
    stride: Sequence[int],
    dilation: Sequence[int],
    fill: int = 0,
) -> Iterator[tuple[tuple[int, ...], Values]]:
    """Each position in the kernel, with the input that it meets at every output."""
    padded = np.pad(x, [(0, 0), *zip(pad[::2], pad[1::2], strict=True), (0, 0)], constant_values=fill)
    for tap in itertools.product(*map(range, kernel)):
        axes = zip(tap, dilation, stride, result.shape[1:-1], strict=True)
        yield (
            tap,
            padded[
                (
                    slice(None),
                    *(slice(at * gap, at * gap + (size - 1) * step + 1, step) for at, gap, step, size in axes),
                )
            ],
        )


def _product(a: Values, b: Values) -> Values:
    """Doubles hold these sums exactly, and are much the quicker."""
    product: Values = (a.astype(np.float64) @ b.astype(np.float64)).astype(np.int64)
    return product


def _convolution(
    operator: TosaOperator, x: Values, weights: Values, bias: Values, x_zero: Values, w_zero: Values
) -> Values:
    (result,), weights = operator.outputs, weights - w_zero
    total, (pad, stride, dilation) = np.zeros(result.shape, np.int64) + bias, _lists(operator, 3)
    if operator.kind == "DEPTHWISE_CONV2D":
        for tap, seen in _taps(x - x_zero, result, weights.shape[:2], pad, stride, dilation):
            total += (seen[..., None] * weights[tap]).reshape(result.shape)
    else:
        for tap, seen in _taps(x - x_zero, result, weights.shape[1:-1], pad, stride, dilation):
            total += _product(seen, np.moveaxis(weights, 0, -1)[tap])
    return total


def _transpose_convolution(
    operator: TosaOperator, x: Values, weights: Values, bias: Values, x_zero: Values, w_zero: Values
) -> Values:
    ((top, bottom, left, right), (down, across)), (batch, height, width, _) = _lists(operator, 2), x.shape
    channels, rows, columns, _ = weights.shape
    spread = np.zeros((batch, (height - 1) * down + rows, (width - 1) * across + columns, channels), np.int64)
    for row, column in itertools.product(range(rows), range(columns)):
        spread[:, row::down, column::across][:, :height, :width] += _product(
            x - x_zero, (weights[:, row, column] - w_zero).T
        )
    spread = np.pad(spread, np.maximum([(0, 0), (top, bottom), (left, right), (0, 0)], 0))
    _, height, width, _ = operator.outputs[0].shape
    total: Values = spread[:, max(-top, 0) :, max(-left, 0) :][:, :height, :width] + bias
    return total


def _max_pool(operator: TosaOperator, x: Values) -> Values:
    kernel, stride, pad = _lists(operator, 3)
    largest = np.full(operator.outputs[0].shape, -(2**47))
    for _, seen in _taps(x, operator.outputs[0], kernel, pad, stride, (1, 1), -(2**47)):
        np.maximum(largest, seen, out=largest)
    return largest


def _average_pool(operator: TosaOperator, x: Values, x_zero: Values, zero: Values) -> Values:
    (kernel, stride, pad), (result,) = _lists(operator, 3), operator.outputs
    total, count = (
        np.asarray(sum(seen for _, seen in _taps(values, result, kernel, pad, stride, (1, 1))))
        for values in (x - x_zero, np.ones_like(x[..., :1]))
    )
    bits = np.ceil(np.log2(count)).astype(np.int64)
    return _clipped(_scaled(total, (2**30 + 1 << bits) // count, 30 + bits) + zero, result)


def _scaled(values: Values, multiplier: Values, shift: Values, double_round: bool = False) -> Values:
    extra = np.where(values < 0, -(2**30), 2**30) * (shift > 31) if double_round else 0
    scaled: Values = (values * multiplier + (1 << shift >> 1) + extra) >> shift
    return scaled


def _rescale(
    operator: TosaOperator, x: Values, multiplier: Values, shift: Values, x_zero: Values, zero: Values
) -> Values:
    attributes, (result,) = _attributes(operator), operator.outputs
    if attributes.scalar(3, "?"):
        x, x_zero = (values % (1 << BITS[operator.inputs[0].type]) for values in (x, x_zero))
    if unsigned := attributes.scalar(4, "?"):
        zero = zero % (1 << BITS[result.type])
    scaled = _scaled(x - x_zero, multiplier, shift, attributes.scalar(1, "I") == _DOUBLE_ROUND)
    return _clipped(scaled + zero, result, unsigned).reshape(x.shape)


def _clamp(operator: TosaOperator, x: Values) -> Values:
    bounds = (_attributes(operator).numbers(field, "u1").tobytes() for field in (0, 1))
    low, high = (_constant(TosaTensor("a bound", (), operator.inputs[0].type, data)) for data in bounds)
    clamped: Values = np.clip(x, low, high)
    return clamped


def _table(operator: TosaOperator, x: Values, table: Values) -> Values:
    if operator.inputs[0].type == "int8":
        return np.asarray(table[x + 128])
    entry, fraction = np.divmod(x + 32768, 128)
    return np.asarray(128 * table[entry] + (table[entry + 1] - table[entry]) * fraction)


def _shift_right(operator: TosaOperator, x: Values, shift: Values) -> Values:
    rounds = operator.attributes is not None and operator.attributes.scalar(0, "?")
    return np.asarray((x + (1 << shift >> 1 if rounds else 0)) >> shift)


def _resize(operator: TosaOperator, x: Values, scale: Values, offset: Values, border: Values) -> Values:
    """One axis at a time. A bilinear result is left multiplied by both numerators."""
    for axis, (numerator, denominator), start in zip((1, 2), scale.reshape(2, 2), offset, strict=True):
        index, rest = np.divmod(np.arange(operator.outputs[0].shape[axis]) * denominator + start, numerator)
        before, after = x.take(index, axis, mode="clip"), x.take(index + 1, axis, mode="clip")
        rest = rest.reshape(-1, *(1,) * (3 - axis))
        is_bilinear = _attributes(operator).scalar(0, "I") == _BILINEAR
        x = (
            before * (numerator - rest) + after * rest
            if is_bilinear
            else np.where(2 * rest >= numerator, after, before)
        )
    return x


def _scatter(operator: TosaOperator, x: Values, indices: Values, updates: Values) -> Values:
    x = x.copy()
    np.put_along_axis(x, indices[..., None], updates, axis=1)
    return x


def _reduce(function: Callable[..., Values], operator: TosaOperator, x: Values) -> Values:
    return function(x, axis=_axis(operator), keepdims=True)


def _apply(function: Callable[..., Values], operator: TosaOperator, *operands: Values) -> Values:
    return function(*operands)


_PLAIN: dict[str, Callable[..., Any]] = {
    "ABS": np.abs,
    "ADD": np.add,
    "SUB": np.subtract,
    "MAXIMUM": np.maximum,
    "MINIMUM": np.minimum,
    "MUL": _scaled,
    "INTDIV": lambda a, b: np.sign(a) * np.sign(b) * (abs(a) // np.maximum(abs(b), 1)),
    "CLZ": lambda x: 32 - np.frexp(x % 2**32)[1],
    "LOGICAL_LEFT_SHIFT": np.left_shift,
    "BITWISE_AND": np.bitwise_and,
    "BITWISE_OR": np.bitwise_or,
    "BITWISE_XOR": np.bitwise_xor,
    "BITWISE_NOT": np.invert,
    "LOGICAL_AND": np.logical_and,
    "LOGICAL_OR": np.logical_or,
    "LOGICAL_XOR": np.logical_xor,
    "LOGICAL_NOT": np.logical_not,
    "EQUAL": np.equal,
    "GREATER": np.greater,
    "GREATER_EQUAL": np.greater_equal,
    "SELECT": np.where,
    "CAST": np.asarray,
    "IDENTITY": np.asarray,
    "RESHAPE": np.reshape,
    "TILE": np.tile,
    "SLICE": lambda x, start, size: x[tuple(map(slice, start, start + size))],
    "PAD": lambda x, widths, value: np.pad(x, widths.reshape(-1, 2), constant_values=value.item()),
    "GATHER": lambda x, indices: np.take_along_axis(x, indices[..., None], axis=1),
    "MATMUL": lambda a, b, a_zero, b_zero: _product(a - a_zero, b - b_zero),
}
_REDUCTIONS: dict[str, Callable[..., Any]] = {"ALL": np.all, "ANY": np.any, "MAX": np.max, "MIN": np.min, "SUM": np.sum}
_OPERATORS: dict[str, Callable[..., Any]] = {
    **{kind: partial(_apply, function) for kind, function in _PLAIN.items()},
    **{f"REDUCE_{kind}": partial(_reduce, function) for kind, function in _REDUCTIONS.items()},
    **dict.fromkeys(("CONV2D", "CONV3D", "DEPTHWISE_CONV2D"), _convolution),
    "TRANSPOSE_CONV2D": _transpose_convolution,
    "MAX_POOL2D": _max_pool,
    "AVG_POOL2D": _average_pool,
    "RESCALE": _rescale,
    "CLAMP": _clamp,
    "TABLE": _table,
    "RESIZE": _resize,
    "SCATTER": _scatter,
    "ARITHMETIC_RIGHT_SHIFT": _shift_right,
    "LOGICAL_RIGHT_SHIFT": lambda operator, x, shift: x % (1 << BITS[operator.inputs[0].type]) >> shift,
    "NEGATE": lambda operator, x, x_zero, zero: _clipped(x_zero - x + zero, operator.outputs[0]),
    "ARGMAX": lambda operator, x: np.argmax(x, _axis(operator)),
    "CONCAT": lambda operator, *parts: np.concatenate(parts, _axis(operator)),
    "REVERSE": lambda operator, x: np.flip(x, _axis(operator)),
    "TRANSPOSE": lambda operator, x: x.transpose(_lists(operator, 1)[0]),
}

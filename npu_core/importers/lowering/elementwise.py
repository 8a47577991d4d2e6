"""Elementwise arithmetic, and the recognition of activations that an exporter has spelt out.

Exporters write GELU, hard swish and the like in many ways. So each result carries samples of the function that it is
of the values before it, and one that matches a known curve is replaced by that curve's operator.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from itertools import groupby
from typing import Any

import numpy as np

from npu_core.graph import Array, Tensor
from npu_core.graph.options import make_options
from npu_core.importers.lowering.layout import compact, is_whole, layout_of, storage_order, store, view_of
from npu_core.importers.lowering.movement import broadcast, reshape
from npu_core.importers.lowering.view import (
    Lowering,
    Origin,
    Unsupported,
    Value,
    View,
    as_value,
    checked_shape,
    computed,
    constant,
)

MASKED = -1e4
"""Adding this or less to a score takes it out of a softmax."""

_MAGNITUDES = np.concatenate([[1e-6, 1e-3], np.arange(0.1, 7, 0.17), [10, 20, 100, 1e3, 1e6]])
_PROBES = np.concatenate([[0.0], _MAGNITUDES, -_MAGNITUDES])
_POSITIVE = _PROBES > 0
_MOST_ROOTS = 12
_TINY = 1e-12


def erf_of(x: Array) -> Array:
    return np.vectorize(math.erf, otypes=[float])(x)  # type: ignore[no-any-return]


def _gelu_tanh(x: Array) -> Array:
    return np.asarray(x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))))


CURVES: dict[str, Callable[[Array], Array]] = {
    "GELU": lambda x: x / 2 * (1 + erf_of(x / math.sqrt(2))),
    "GELU tanh": _gelu_tanh,
    "HARD_SWISH": lambda x: x * np.clip(x + 3, 0, 6) / 6,
    "LOGISTIC": lambda x: (1 + np.tanh(x / 2)) / 2,
    "TANH": np.tanh,
    "RELU": lambda x: np.maximum(x, 0),
    "RELU6": lambda x: np.clip(x, 0, 6),
    "ELU": lambda x: np.where(x > 0, x, np.expm1(np.minimum(x, 0))),
    "ABS": np.abs,
    "EXP": np.exp,
    "LOG": np.log,
    "RSQRT": lambda x: 1 / np.sqrt(x),
}
"""The activations that are one operator, by its kind."""
with np.errstate(all="ignore"):
    _SAMPLES = {name: curve(_PROBES) for name, curve in CURVES.items()}


def pointwise(function: Callable[..., Array], emit: Callable[..., Value], *values: Any) -> Value:
    """The result of `function`, computed now if the operands are constants and otherwise written by `emit`."""
    operands = [as_value(value) for value in values]
    shape = checked_shape(np.broadcast_shapes(*(operand.shape for operand in operands)))
    views = [operand for operand in operands if isinstance(operand, View)]
    if not views:
        return np.asarray(function(*operands))
    result = emit(*operands)
    scalars = all(isinstance(operand, View) or operand.size == 1 for operand in operands)
    if not (isinstance(result, View) and scalars and all(view.shape == shape for view in views)) or result in views:
        return result
    known = {view: curves_of(view) for view in views}
    roots = [root for root in known[views[0]] if all(root in curves for curves in known.values())][-_MOST_ROOTS:]
    curves = {
        root: function(*(known[each][root] if isinstance(each, View) else each.reshape(()) for each in operands))
        for root in roots
    }
    result = next(filter(None, (recognise(*curve) for curve in curves.items() if views != [curve[0]])), result)
    result.out.curves[result] = curves
    return result


def curves_of(x: View) -> dict[View, Array]:
    """Samples of `x` as a function of itself, and of each earlier value that it depends on alone."""
    return {**x.out.curves.get(x, {}), x: _PROBES}


def same_curve(samples: Any, expected: Any) -> bool:
    return np.allclose(samples, expected, rtol=2e-5, atol=2e-5)


def recognise(root: View, samples: Array) -> View | None:
    """The one operator that gives these samples from `root`, if there is one."""
    if np.allclose(samples[_POSITIVE], _SAMPLES["RSQRT"][_POSITIVE], rtol=1e-5, atol=0) and np.isnan(samples[-1]):
        guarded = _binary("ADD", root, np.asarray(samples[0] ** -2.0))  # a norm that is kept above a least value
        return _apply("RSQRT", guarded) if isinstance(guarded, View) else None
    for name, expected in _SAMPLES.items():
        if same_curve(samples, expected):
            return _apply(name, root)
    return computed(_softplus(root)) if same_curve(samples, np.logaddexp(_PROBES, 0)) else None


def softplus(x: Value, beta: float = 1.0) -> Value:
    return divide(pointwise(lambda array: np.logaddexp(array, 0), _softplus, multiply(x, beta)), beta)


def _softplus(x: View) -> Value:
    """In a form whose every step has a narrow range."""
    return _binary("SUB", _apply("RELU", x), _apply("LOG", _apply("LOGISTIC", _apply("ABS", x))))


def _apply(name: str, x: View, options: Any = None) -> View:
    x, kind = compact(x), name.partition(" ")[0]
    if kind == "GELU":
        options = make_options("Gelu", approximate=name != kind)
    return x.with_tensor(x.out.unary(kind, x.tensor, options))


def activate(name: str, x: Value) -> Value:
    """One of `CURVES`."""
    return pointwise(CURVES[name], lambda view: _apply(name, view), x)


def leaky_relu(x: Value, slope: float) -> Value:
    options = make_options("LeakyRelu", alpha=slope)
    return pointwise(lambda a: np.where(a > 0, a, slope * a), lambda view: _apply("LEAKY_RELU", view, options), x)


def prelu(x: Value, slopes: Value) -> Value:
    if not isinstance(slopes, View) and slopes.size == 1:
        return leaky_relu(x, float(slopes.item()))
    if isinstance(x, View) and not isinstance(slopes, View):
        return _binary("PRELU", x, slopes)
    return subtract(activate("RELU", x), multiply(slopes, activate("RELU", multiply(x, -1.0))))


def add(a: Any, b: Any) -> Value:
    result = pointwise(np.add, lambda x, y: _binary("ADD", x, y), a, b)
    for scores, mask in ((a, b), (b, a)):
        is_mask = isinstance(mask, np.ndarray) and (mask <= MASKED).any()
        if is_mask and isinstance(scores, View) and isinstance(result, View):
            return replace(result, origin=Origin("mask", scores, mask))
    return result


def subtract(a: Any, b: Any) -> Value:
    if isinstance(a, View) and not isinstance(b, View):
        return add(a, -np.asarray(b, np.float32))
    return pointwise(np.subtract, lambda x, y: _binary("SUB", x, y), a, b)


def multiply(a: Any, b: Any) -> Value:
    def emit(x: Value, y: Value) -> Value:
        result = _binary("MUL", x, y)
        for source, factor in ((x, y), (y, x)):
            if isinstance(source, View) and isinstance(factor, np.ndarray) and isinstance(result, View):
                return (
                    result
                    if result.tensor is source.tensor or result.origin
                    else replace(result, origin=Origin("scale", source, factor))
                )
        return result

    return pointwise(np.multiply, emit, a, b)


def maximum(a: Any, b: Any) -> Value:
    return pointwise(np.maximum, lambda x, y: _binary("MAXIMUM", x, y), a, b)


def minimum(a: Any, b: Any) -> Value:
    return pointwise(np.minimum, lambda x, y: _binary("MINIMUM", x, y), a, b)


def divide(a: Any, b: Any) -> Value:
    """Only the U85 divides, so a divisor that cannot be negative goes through the reciprocal square root."""

    def emit(x: Value, y: Value) -> Value:
        if not isinstance(y, View):
            return multiply(x, 1 / y.astype(np.float64))
        if y.tensor not in y.out.non_negative:
            return _binary("DIV", x, y)
        inverse = pointwise(lambda each: 1 / each, _inverse_of_positive, _unbroadcast(y))
        return broadcast(multiply(x, inverse), y.shape)

    return pointwise(np.true_divide, emit, a, b)


def _inverse_of_positive(x: View) -> Value:
    root = _apply("RSQRT", x)
    return _binary("MUL", root, root)


def power(base: Any, exponent: Any) -> Value:
    def emit(x: Value, y: Value) -> Value:
        if isinstance(y, View):
            return activate("EXP", multiply(y, np.log(constant(x, "the base of a computed exponent"))))
        if len(np.unique(y)) > 1:
            raise Unsupported("its elements have different exponents")
        degree = float(y.flat[0])
        if degree == -0.5:
            return activate("RSQRT", x)
        if degree < 0:
            return divide(1.0, power(x, -degree))
        if degree != round(degree):
            return activate("EXP", multiply(activate("LOG", add(x, _TINY)), degree))
        if degree <= 1:
            return x if degree else np.ones(x.shape, np.float32)
        half = power(x, degree // 2)
        return multiply(multiply(half, half), x) if degree % 2 else multiply(half, half)

    shape = np.broadcast_shapes(as_value(base).shape, as_value(exponent).shape)
    return broadcast(pointwise(np.power, emit, base, exponent), shape)


def _unbroadcast(x: Value) -> Value:
    """The smallest value that broadcasts to `x`."""
    if isinstance(x, View):
        return x.origin.source if x.origin and x.origin.operation == "broadcast" else x
    for axis in range(x.ndim):
        first = x[(slice(None),) * axis + (slice(1),)]
        x = first if (x == first).all() else x
    return x


def _binary(kind: str, first: Value, second: Value) -> Value:
    shape = np.broadcast_shapes(first.shape, second.shape)
    a, b = (_unbroadcast(each) for each in (first, second))
    a, b = (reshape(each, (1,) * (len(shape) - each.ndim) + each.shape) for each in (a, b))
    if not isinstance(a, View) and kind not in ("SUB", "DIV"):
        a, b = b, a
    if not isinstance(b, View):
        if (b == {"ADD": 0, "MUL": 1}.get(kind, np.nan)).all():
            return broadcast(a, shape)
        if kind == "MUL" and not b.any():
            return np.zeros(shape, np.float32)
    return broadcast(_in_place(kind, a, b) or _in_common_layout(kind, a, b), shape)


def _in_place(kind: str, a: Value, b: Value) -> View | None:
    """The operation on the operands' tensors as they are, where their elements already correspond."""
    if isinstance(a, View) and isinstance(b, View):
        if a is b:
            a = b = compact(a)
        if is_whole(a) and a.tensor.shape == b.tensor.shape and np.array_equal(a.index, b.index):
            return a.with_tensor(a.out.binary(kind, a.tensor, b.tensor))
        return None
    x, numbers = (a, constant(b)) if isinstance(a, View) else (b, a)
    assert isinstance(x, View)
    if numbers.size == 1:
        x = compact(x)
        other = numbers.reshape((1,) * len(x.tensor.shape))
    elif x.size == x.tensor.size and np.broadcast_shapes(x.shape, numbers.shape) == x.shape:
        channels = x.index % x.tensor.shape[-1]
        other = np.zeros(x.tensor.shape[-1], numbers.dtype)
        other[channels] = numbers
        if not (other[channels] == numbers).all():
            return None
        other = other.reshape((1,) * (len(x.tensor.shape) - 1) + (-1,))
    else:
        return None
    pair = (x.tensor, x.out.reals(other))
    return x.with_tensor(_operator(x.out, kind, *(pair if isinstance(a, View) else pair[::-1])))


def _in_common_layout(kind: str, a: Value, b: Value) -> View:
    """The larger operand keeps its order in memory, and the other follows."""
    shape = np.broadcast_shapes(a.shape, b.shape)
    leader = max((each for each in (a, b) if isinstance(each, View)), key=lambda view: view.size)
    out = leader.out
    layout = layout_of(leader, storage_order(leader, [axis for axis, size in enumerate(shape) if size > 1]))
    stored = [1 if axis is None else shape[axis] for axis in layout]
    tensors = [store(out, each, layout) for each in (a, b)]
    if len(layout) > 4 or (len(layout) == 4 and stored[0] > 1):
        shapes = _fewest_axes(*(tensor.shape for tensor in tensors))
        tensors = [out.reshape(tensor, merged) for tensor, merged in zip(tensors, shapes, strict=True)]
    return view_of(out, out.reshape(_operator(out, kind, *tensors), stored), layout, len(shape))


def _fewest_axes(a: tuple[int, ...], b: tuple[int, ...]) -> list[list[int]]:
    """Two shapes with the neighbouring axes that broadcast alike merged, since the NPU has three axes."""
    pairs = [pair for pair in zip(a, b, strict=True) if pair != (1, 1)]
    merged = [np.prod(list(group), 0) for _, group in groupby(pairs, lambda pair: (pair[0] == 1, pair[1] == 1))]
    return [[1] * (4 - len(merged)) + [int(sizes[side]) for sizes in merged] for side in (0, 1)]


def _operator(out: Lowering, kind: str, a: Tensor, b: Tensor) -> Tensor:
    if kind == "PRELU" and b.shape[:1] == (1,) and len(b.shape) == 4:  # its slopes have no batch axis
        b = out.reals(b.values[0])
    return out.binary(kind, a, b)

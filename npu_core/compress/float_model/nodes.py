"""Operators in real arithmetic, each with its gradient.

A node takes arrays with a leading sample axis. It returns its output and a function from the output's gradient to
those of its inputs.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache, lru_cache

import numpy as np
from scipy import special

from npu_core.compress.float_model.kernels import Floats, Offsets, add_runs, times_table
from npu_core.compress.float_model.windows import FloatWindow
from npu_core.graph import Array, Graph, Model, Operator, Tensor, write_model
from npu_core.graph.operators import CLAMPS, CONVERSIONS, MOVES, RESHAPES, activation_bounds
from npu_core.graph.reference import ReferenceRunner
from npu_core.graph.window import window_of
from npu_core.support.errors import InputError

Pull = Callable[[Floats], Sequence[Floats]]
Node = Callable[..., tuple[Floats, Pull]]
_Rule = tuple[Callable[..., Floats], Callable[..., Sequence[Floats]]]

SAME_VALUES = RESHAPES | CONVERSIONS | CLAMPS
"""Operators that keep their values, in order, but for rounding and clamping."""
_EXACT_FLOAT32 = 2**24
_GELU_REACH, _GELU_ENTRIES = 5.0, 2**13 + 1


def clamp_range(operator: Operator) -> tuple[float, float]:
    """The real values that the output can take, given its type and its activation."""
    (low, high), output = activation_bounds(operator), operator.output
    if output.quantisation and output.dtype.kind != "f":
        limits = np.iinfo(output.dtype)
        low = max(low, (limits.min - output.q.zero_point) * output.q.scale)
        high = min(high, (limits.max - output.q.zero_point) * output.q.scale)
    return float(np.float32(low)), float(np.float32(high))


def is_expectation(operator: Operator, producers: Mapping[Tensor, Operator]) -> bool:
    """Whether the operator is one weighted sum of a softmax's probabilities, whose weights are fixed values."""
    if operator.kind not in ("CONV_2D", "FULLY_CONNECTED") or operator.inputs[0] not in producers:
        return False
    (x, weights), bias = operator.inputs[:2], operator.optional_input(2)
    return (
        producers[x].kind == "SOFTMAX"
        and weights.is_constant
        and weights.dtype == np.int8
        and weights.size == x.shape[-1]
        and operator.output.size * weights.size == x.size
        and (bias is None or (bias.is_constant and not bias.values.any()))
        and activation_bounds(operator) == (-np.inf, np.inf)
    )


def expectation_node(operator: Operator) -> Node:
    values, shape = operator.inputs[1].dequantise().reshape(-1), operator.output.shape
    return lambda x: ((x @ values).reshape(len(x), *shape), lambda g: [(g[..., None] * values).reshape(x.shape)])


def make_node(operator: Operator, output: Tensor) -> Node | None:
    """The node for one output of an operator without weights. Its arguments are `operator.activations`."""
    kind, inputs = operator.kind, operator.activations
    if not inputs or any(t.is_variable or (t.dtype.kind != "f" and not t.quantisation) for t in (*inputs, output)):
        return None
    if kind in SAME_VALUES and len(inputs) == 1:
        return lambda x: (x.reshape(len(x), *output.shape).copy(), lambda g: [g.reshape(x.shape)])
    if kind in MOVES:
        return _move(operator, output)
    if kind in {"ADD", "SUB", "MUL", "PRELU", "MAXIMUM", "MINIMUM", "SQUARED_DIFFERENCE", "BATCH_MATMUL"}:
        return _binary(operator)
    if kind == "FULLY_CONNECTED" and inputs == operator.inputs[:2] and operator.optional_input(2) is None:
        return _dense_product(output)
    maker = _MAKERS.get(kind)
    return maker(operator) if maker and len(inputs) == 1 else None


def _binary(operator: Operator) -> Node:
    rank, kind = len(operator.output.shape), operator.kind
    shapes = [(1,) * (rank - len(tensor.shape)) + tensor.shape for tensor in operator.inputs]
    constants = [tensor.dequantise()[None] if tensor.is_constant else None for tensor in operator.inputs]
    rules: dict[str, _Rule] = {
        "ADD": (np.add, lambda g, a, b: (g, g)),
        "SUB": (np.subtract, lambda g, a, b: (g, -g)),
        "MUL": (np.multiply, lambda g, a, b: (g * b, g * a)),
        "PRELU": (lambda a, b: np.where(a > 0, a, a * b), lambda g, a, b: (np.where(a > 0, g, g * b), g * a * (a < 0))),
        "MAXIMUM": (np.maximum, lambda g, a, b: (g * (a >= b), g * (a < b))),
        "MINIMUM": (np.minimum, lambda g, a, b: (g * (a <= b), g * (a > b))),
        "SQUARED_DIFFERENCE": (lambda a, b: (a - b) ** 2, lambda g, a, b: (2 * g * (a - b), 2 * g * (b - a))),
    }
    forward, backward = _matrix_product(operator) if kind == "BATCH_MATMUL" else rules[kind]

    def run(*arguments: Floats) -> tuple[Floats, Pull]:
        given = iter(arguments)
        both = [(next(given) if c is None else c).reshape(-1, *s) for c, s in zip(constants, shapes, strict=True)]

        def pull(gradient: Floats) -> list[Floats]:
            parts = zip(backward(gradient, *both), shapes, operator.inputs, strict=True)
            return [_sum_to(part, shape).reshape(-1, *t.shape) for part, shape, t in parts if not t.is_constant]

        return forward(*both), pull

    return run


def _matrix_product(operator: Operator) -> _Rule:
    def left(x: Floats) -> Floats:
        return x.mT if operator.options and operator.options.adjX else x

    def right(x: Floats) -> Floats:
        return x.mT if operator.options and operator.options.adjY else x

    return lambda a, b: left(a) @ right(b), lambda g, a, b: (left(g @ right(b).mT), right(left(a).mT @ g))


def _dense_product(output: Tensor) -> Node:
    """A fully connected layer whose weights are computed, which is how converters write one head of attention."""

    def run(x: Floats, weights: Floats) -> tuple[Floats, Pull]:
        rows = x.reshape(len(x), -1, weights.shape[-1])

        def pull(gradient: Floats) -> list[Floats]:
            gradient = gradient.reshape(len(x), rows.shape[1], -1)
            return [(gradient @ weights).reshape(x.shape), gradient.mT @ rows]

        return (rows @ weights.mT).reshape(len(x), *output.shape), pull

    return run


def _sum_to(gradient: Floats, shape: tuple[int, ...]) -> Floats:
    axes = tuple(axis + 1 for axis, size in enumerate(shape) if size != gradient.shape[axis + 1])
    return gradient.sum(axes, keepdims=True) if axes else gradient


def _pointwise(function: Callable[[Floats], Floats], slope: Callable[[Floats, Floats], Floats]) -> Node:
    def run(x: Floats) -> tuple[Floats, Pull]:
        y = function(x)
        return y, lambda gradient: [gradient * slope(x, y)]

    return run


def _logistic(x: Floats) -> Floats:
    """The logistic function, several times quicker than SciPy's."""
    y = np.exp(np.minimum(-x, 80))
    y += 1
    return np.reciprocal(y, out=y)


@cache
def _gelu_tables() -> tuple[Floats, Floats]:
    """The normal distribution function, and GELU's slope."""
    x = np.linspace(-_GELU_REACH, _GELU_REACH, _GELU_ENTRIES)
    below = special.ndtr(x)
    return below.astype(np.float32), (below + x * np.exp(-x * x / 2) / np.sqrt(2 * np.pi)).astype(np.float32)


def _gelu(x: Floats) -> tuple[Floats, Pull]:
    flat, (below, slopes) = x.ravel(), _gelu_tables()
    y = times_table(flat, flat, below, _GELU_REACH).reshape(x.shape)
    return y, lambda gradient: [times_table(gradient.ravel(), flat, slopes, _GELU_REACH).reshape(x.shape)]


def _leaky(operator: Operator) -> Node:
    alpha = np.float32(operator.options.alpha)
    return _pointwise(lambda x: np.where(x > 0, x, x * alpha), lambda x, _: np.where(x > 0, np.float32(1), alpha))


def _softmax(operator: Operator) -> Node:
    beta = operator.options.beta

    def run(x: Floats) -> tuple[Floats, Pull]:
        y = special.softmax(x * beta, axis=-1)
        return y, lambda g: [beta * y * (g - (g * y).sum(-1, keepdims=True))]

    return run


def _mean_over(axes: tuple[int, ...], shape: tuple[int, ...], *, total: bool = False) -> Node:
    def run(x: Floats) -> tuple[Floats, Pull]:
        sums = x.sum(axes, keepdims=True)
        factor = np.float32(1 if total else sums.size / x.size)
        y = (sums * factor).reshape(len(x), *shape)
        return y, lambda g: [np.broadcast_to(g.reshape(sums.shape) * factor, x.shape)]

    return run


def reduced_axes(operator: Operator) -> set[int]:
    return {int(axis) % len(operator.inputs[0].shape) for axis in operator.inputs[1].values.reshape(-1)}


def _reduce(operator: Operator) -> Node:
    axes = tuple(axis + 1 for axis in sorted(reduced_axes(operator)))
    return _mean_over(axes, operator.output.shape, total=operator.kind == "SUM")


def _pool(operator: Operator) -> Node:
    window, shape = FloatWindow(window_of(operator)), operator.output.shape
    largest = operator.kind == "MAX_POOL_2D"
    if not largest and window.geometry.kernel == window.source and window.result == (1, 1):
        return _mean_over((2, 3), shape)
    counts = np.sum(window.views(window.pad(np.ones((*window.source, 1), np.float32))), axis=0)

    def run(x: Floats) -> tuple[Floats, Pull]:
        padded = window.pad(x, -np.inf if largest else 0.0)
        views = window.views(padded)
        y = np.max(views, axis=0) if largest else np.sum(views, axis=0) / counts

        def pull(gradient: Floats) -> list[Floats]:
            out, left = np.zeros_like(padded), gradient.reshape(y.shape)
            for view, place in zip(views, window.views(out), strict=True):
                share = left * (view == y) if largest else left / counts
                place += share
                left = left - share if largest else left
            return [window.crop(out).reshape(x.shape)]

        return y.reshape(len(x), *shape).copy(), pull

    return run


def _bilinear(operator: Operator) -> Node:
    options, source = operator.options, operator.inputs[0]

    def blend(old: int, new: int) -> Floats:
        ratio = (old - 1) / (new - 1) if options.alignCorners and new > 1 else old / new
        half = 0.5 if options.halfPixelCenters else 0.0
        places = np.clip((np.arange(new) + half) * ratio - half, 0, old - 1)
        return np.asarray(np.maximum(0, 1 - np.abs(places[:, None] - np.arange(old))), np.float32)

    rows, columns = (blend(source.shape[axis], operator.output.shape[axis]) for axis in (1, 2))

    def apply(x: Floats, down: Floats, across: Floats) -> Floats:
        tall = down @ x.reshape(*x.shape[:3], -1)
        return np.asarray(across @ tall.reshape(*tall.shape[:3], *x.shape[3:]))

    return lambda x: (apply(x, rows, columns), lambda g: [apply(g, rows.T, columns.T)])


def _move(operator: Operator, output: Tensor) -> Node | None:
    """The node of an operator that only moves values.

    The reference kernel, run on the values' positions, shows where each goes. Padding reads as position 0.
    """
    inputs = operator.activations
    if sum(tensor.size for tensor in inputs) >= _EXACT_FLOAT32 or any(
        t.is_constant and t.dtype not in (np.int32, np.int64) for t in operator.inputs
    ):
        return None

    def real(tensor: Tensor) -> Tensor:
        return tensor if tensor.is_constant else Tensor(tensor.name, tensor.shape, np.dtype(np.float32))

    probe = replace(operator, inputs=[real(t) for t in operator.inputs], outputs=[real(t) for t in operator.outputs])
    graph = Graph(probe.activations, [probe.outputs[operator.outputs.index(output)]], [probe])
    runs = _traced(write_model(Model([graph])), tuple(tensor.size for tensor in inputs))
    if runs is None:
        return None

    def run(*arguments: Floats) -> tuple[Floats, Pull]:
        count = len(arguments[0])
        y = np.zeros((count, output.size), np.float32)
        for x, (to, starts, lengths) in zip(arguments, runs, strict=True):
            add_runs(y, to, np.ascontiguousarray(x).reshape(count, -1), starts, lengths)

        def pull(gradient: Floats) -> list[Floats]:
            parts = [np.zeros((count, *tensor.shape), np.float32) for tensor in inputs]
            for part, (to, starts, lengths) in zip(parts, runs, strict=True):
                add_runs(part.reshape(count, -1), starts, gradient.reshape(count, -1), to, lengths)
            return parts

        return y.reshape(count, *output.shape), pull

    return run


@lru_cache(maxsize=256)  # every copy of a model asks again
def _traced(probe: bytes, sizes: tuple[int, ...]) -> list[tuple[Offsets, Offsets, Offsets]] | None:
    """For each input of a one-operator model, the runs that it gives to the output."""
    ends = np.cumsum(sizes)
    positions = np.split(np.arange(1, ends[-1] + 1, dtype=np.float32)[None], ends[:-1], axis=1)
    try:
        origins = ReferenceRunner(probe).run(positions)[0].reshape(-1).astype(np.int64)
    except InputError:
        return None
    return [_runs(origins - 1 - (end - size), size) for size, end in zip(sizes, ends, strict=True)]


def _runs(origins: Array, size: int) -> tuple[Offsets, Offsets, Offsets]:
    """The places, origins and lengths of the runs of neighbours among the origins from 0 up to `size`."""
    places = np.flatnonzero((origins >= 0) & (origins < size))
    origins = origins[places]
    firsts = np.flatnonzero((np.diff(places, prepend=-2) != 1) | (np.diff(origins, prepend=-2) != 1))
    return places[firsts], origins[firsts], np.diff(firsts, append=len(places))


_MAKERS: dict[str, Callable[[Operator], Node]] = {
    "LOGISTIC": lambda _: _pointwise(_logistic, lambda _, y: y * (1 - y)),
    "GELU": lambda _: _gelu,
    "TANH": lambda _: _pointwise(np.tanh, lambda _, y: 1 - y * y),
    "HARD_SWISH": lambda _: _pointwise(
        lambda x: x * np.clip(x / 6 + 0.5, 0, 1), lambda x, _: np.where(x > 3, np.float32(1), (x / 3 + 0.5) * (x > -3))
    ),
    "LEAKY_RELU": _leaky,
    "SOFTMAX": _softmax,
    "MEAN": _reduce,
    "SUM": _reduce,
    "AVERAGE_POOL_2D": _pool,
    "MAX_POOL_2D": _pool,
    "RESIZE_BILINEAR": _bilinear,
}

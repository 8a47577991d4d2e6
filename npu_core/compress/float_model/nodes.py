"""Operators in real arithmetic, each with its gradient.

A node takes arrays with a leading sample axis. It returns its output and a function from the output's gradient to
those of its inputs.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from scipy import sparse, special

from npu_core.compress.float_model.kernels import Floats
from npu_core.compress.float_model.windows import Window
from npu_core.graph import Graph, Model, Operator, Tensor, write_model
from npu_core.graph.options import ACTIVATIONS, PADDINGS
from npu_core.graph.reference import ReferenceRunner
from npu_core.support.errors import InputError

Pull = Callable[[Floats], Sequence[Floats]]
Node = Callable[..., tuple[Floats, Pull]]

_FUSED = {"RELU": (0.0, np.inf), "RELU6": (0.0, 6.0), "RELU_N1_TO_1": (-1.0, 1.0)}
SAME_ORDER = {"RESHAPE", "SQUEEZE", "EXPAND_DIMS"}
SAME_VALUES = {"QUANTIZE", "DEQUANTIZE", *_FUSED}
_MOVES = {
    *("PAD", "MIRROR_PAD", "TRANSPOSE", "SLICE", "STRIDED_SLICE", "SPLIT", "SPLIT_V", "CONCATENATION", "PACK"),
    *("UNPACK", "RESIZE_NEAREST_NEIGHBOR", "SPACE_TO_DEPTH", "DEPTH_TO_SPACE", "SPACE_TO_BATCH_ND"),
    *("BATCH_TO_SPACE_ND", "TILE", "REVERSE_V2", "GATHER"),
}
_EXACT_FLOAT32 = 2**24


def clamp_range(operator: Operator) -> tuple[float, float]:
    """The real values that the output can take, given its type and its activation."""
    fused = getattr(operator.options, "fusedActivationFunction", 0)
    name = next((name for name in _FUSED if ACTIVATIONS[name] == fused), operator.kind)
    low, high = _FUSED.get(name, (-np.inf, np.inf))
    output = operator.output
    if output.quantisation and output.dtype.kind != "f":
        limits = np.iinfo(output.dtype)
        low = max(low, (limits.min - output.q.zero_point) * output.q.scale)
        high = min(high, (limits.max - output.q.zero_point) * output.q.scale)
    return float(np.float32(low)), float(np.float32(high))


def window_of(operator: Operator, source: Tensor, result: Tensor, kernel: Sequence[int]) -> Window:
    options = operator.options
    return Window(
        (source.shape[1], source.shape[2]),
        (result.shape[1], result.shape[2]),
        (kernel[0], kernel[1]),
        (options.strideH, options.strideW),
        (getattr(options, "dilationHFactor", 1), getattr(options, "dilationWFactor", 1)),
        options.padding == PADDINGS["SAME"],
    )


def make_node(operator: Operator, output: Tensor) -> Node | None:
    """The node for one output of an operator without weights. Its arguments are `operator.activations`."""
    kind, inputs = operator.kind, operator.activations
    if not inputs or any(t.is_variable or (t.dtype.kind != "f" and not t.quantisation) for t in (*inputs, output)):
        return None
    if kind in SAME_ORDER | SAME_VALUES and len(inputs) == 1:
        return lambda x: (x.reshape(len(x), *output.shape).copy(), lambda g: [g.reshape(x.shape)])
    if kind in _MOVES:
        return _move(operator, output)
    if kind in {"ADD", "SUB", "MUL", "PRELU", "MAXIMUM", "MINIMUM", "SQUARED_DIFFERENCE"}:
        return _binary(operator)
    maker = _MAKERS.get(kind)
    return maker(operator) if maker and len(inputs) == 1 else None


def _binary(operator: Operator) -> Node:
    rank, kind = len(operator.output.shape), operator.kind
    shapes = [(1,) * (rank - len(tensor.shape)) + tensor.shape for tensor in operator.inputs]
    constants = [tensor.dequantise()[None] if tensor.is_constant else None for tensor in operator.inputs]
    rules: dict[str, tuple[Callable[..., Floats], Callable[..., Sequence[Floats]]]] = {
        "ADD": (np.add, lambda g, a, b: (g, g)),
        "SUB": (np.subtract, lambda g, a, b: (g, -g)),
        "MUL": (np.multiply, lambda g, a, b: (g * b, g * a)),
        "PRELU": (lambda a, b: np.where(a > 0, a, a * b), lambda g, a, b: (np.where(a > 0, g, g * b), g * a * (a < 0))),
        "MAXIMUM": (np.maximum, lambda g, a, b: (g * (a >= b), g * (a < b))),
        "MINIMUM": (np.minimum, lambda g, a, b: (g * (a <= b), g * (a > b))),
        "SQUARED_DIFFERENCE": (lambda a, b: (a - b) ** 2, lambda g, a, b: (2 * g * (a - b), 2 * g * (b - a))),
    }
    forward, backward = rules[kind]

    def run(*arguments: Floats) -> tuple[Floats, Pull]:
        given = iter(arguments)
        both = [(next(given) if c is None else c).reshape(-1, *s) for c, s in zip(constants, shapes, strict=True)]

        def pull(gradient: Floats) -> list[Floats]:
            parts = zip(backward(gradient, *both), shapes, operator.inputs, strict=True)
            return [_sum_to(part, shape).reshape(-1, *t.shape) for part, shape, t in parts if not t.is_constant]

        return forward(*both), pull

    return run


def _sum_to(gradient: Floats, shape: tuple[int, ...]) -> Floats:
    axes = tuple(axis + 1 for axis, size in enumerate(shape) if size != gradient.shape[axis + 1])
    return gradient.sum(axes, keepdims=True) if axes else gradient


def _pointwise(function: Callable[[Floats], Floats], slope: Callable[[Floats, Floats], Floats]) -> Node:
    def run(x: Floats) -> tuple[Floats, Pull]:
        y = function(x)
        return y, lambda gradient: [gradient * slope(x, y)]

    return run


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
    source, shape = operator.inputs[0], operator.output.shape
    window = window_of(operator, source, operator.output, (operator.options.filterHeight, operator.options.filterWidth))
    largest = operator.kind == "MAX_POOL_2D"
    if not largest and window.kernel == window.source and window.result == (1, 1):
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
    """Operators that only move values. The reference kernel, run on the values' positions, shows where each goes."""
    inputs = operator.activations
    ends = np.cumsum([tensor.size for tensor in inputs])
    if ends[-1] >= _EXACT_FLOAT32 or any(
        t.is_constant and t.dtype not in (np.int32, np.int64) for t in operator.inputs
    ):
        return None

    def real(tensor: Tensor) -> Tensor:
        return tensor if tensor.is_constant else Tensor(tensor.name, tensor.shape, np.dtype(np.float32))

    probe = replace(operator, inputs=[real(t) for t in operator.inputs], outputs=[real(t) for t in operator.outputs])
    graph = Graph(probe.activations, [probe.outputs[operator.outputs.index(output)]], [probe])
    positions = np.split(np.arange(1, ends[-1] + 1, dtype=np.float32)[None], ends[:-1], axis=1)
    try:
        origins = ReferenceRunner(write_model(Model([graph]))).run(positions)[0].reshape(-1).astype(np.int64)
    except InputError:
        return None
    moved = np.flatnonzero(origins)  # padding reads as position 0
    matrix = sparse.csr_array((np.ones(len(moved), np.float32), (moved, origins[moved] - 1)), (output.size, ends[-1]))

    def run(*arguments: Floats) -> tuple[Floats, Pull]:
        count = len(arguments[0])
        flat = np.concatenate([np.zeros((count, 1), np.float32), *(x.reshape(count, -1) for x in arguments)], axis=1)

        def pull(gradient: Floats) -> list[Floats]:
            parts = np.split(gradient.reshape(count, -1) @ matrix, ends[:-1], axis=1)
            return [part.reshape(x.shape) for part, x in zip(parts, arguments, strict=True)]

        return flat.take(origins, axis=1).reshape(count, *output.shape), pull

    return run


_MAKERS: dict[str, Callable[[Operator], Node]] = {
    "LOGISTIC": lambda _: _pointwise(special.expit, lambda _, y: y * (1 - y)),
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

"""Proof by exhaustion. An 8-bit function of one value has 256 cases for each channel, so all are tried."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from npu_core.evaluate.layers import activation_range
from npu_core.graph import Array, Graph, Model, Operator, Quantisation, Tensor, write_model
from npu_core.graph.reference import ReferenceRunner
from npu_core.schedule.rewriter.convolution import Convolution
from npu_core.schedule.rewriter.emit import Replacement
from npu_core.schedule.rewriter.rule import Refusal
from npu_core.support.errors import InputError

_WEIGHTS = (*range(127, 63, -1), *range(1, 64))
_BIAS_STEPS = np.array([0, -1, 1, -2, 2])
_LARGEST_BIAS = 2**30


def is_per_channel(constant: Tensor) -> bool:
    """Whether broadcasting gives every pixel the same values."""
    return constant.is_constant and constant.size == (constant.shape or (1,))[-1]


def as_image(out: Replacement, x: Tensor) -> Tensor:
    """Any tensor as [1, H, W, C], with its last axis as the channels."""
    *outer, width, depth = (1, 1, *x.shape)
    return out.reshape(x, (1, math.prod(outer), width, depth))


def every_value(x: Tensor) -> Array:
    limits = np.iinfo(x.dtype)
    return np.arange(limits.min, limits.max + 1)


def evaluate(operators: Sequence[Operator], x: Tensor, values: Array) -> Array:
    """What operators that treat each pixel alike make of `values`, [pixels, channels], on the reference kernels."""
    graph = Graph([x], [operators[-1].output], list(operators)).copy()
    varying = set(graph.inputs)
    for operator in graph.operators:
        if varying.intersection(operator.inputs):
            varying.add(operator.output)
            if operator.kind == "RESHAPE":
                operator.inputs[1:] = [Tensor.constant("shape", (1, 1, *values.shape), np.int32)]
    for tensor in varying:
        tensor.shape, tensor.shape_signature = (1, 1, *values.shape), None
    try:
        (result,) = ReferenceRunner(write_model(Model([graph]))).run([values.astype(x.dtype)[None]])
    except InputError as error:
        raise Refusal("the reference kernels cannot run it") from error
    return result.reshape(values.shape).astype(np.int64)


def tabulate(operators: Sequence[Operator], x: Tensor, channels: int) -> Array:
    """The result, [256, channels], of elementwise operators for every value of `x`."""
    return evaluate(operators, x, np.repeat(every_value(x)[:, None], channels, axis=1))


@dataclass(frozen=True)
class Line:
    """result = slope × x + offset for each channel, with both counted in steps from their zero points."""

    slope: Array
    offset: Array
    weight: Array
    """The whole factor of the slope that the original kernel multiplies by, which is tried first."""


def fit_depthwise(low: Array, high: Array, line: Line, x: Tensor, y: Tensor, activation: int = 0) -> Convolution | None:
    """A 1×1 depthwise convolution near `line` whose results lie from `low` to `high`, each [256, channels].

    For a given weight and bias every entry bounds the multiplier from two sides; one that meets all bounds fits.
    """
    floor, ceiling = activation_range(activation, y)
    above = np.where(low <= floor, -np.inf, low - y.q.zero_point - 0.5).T
    below = np.where(high >= ceiling, np.inf, high - y.q.zero_point + 0.5).T
    steps, unit = every_value(x) - x.q.zero_point, x.q.scale / y.q.scale
    flat = (low.max(axis=0) <= high.min(axis=0)) | (line.slope == 0)
    weights, scales = np.zeros(len(flat), np.int16), np.full(len(flat), 1 / unit, np.float32)
    bias = low.max(axis=0) - y.q.zero_point
    todo = np.flatnonzero(~flat)
    for magnitude in (None, *_WEIGHTS):
        if not todo.size:
            break
        size = np.clip(np.abs(line.weight[todo]), 1, 127) if magnitude is None else magnitude
        weight = np.sign(line.slope[todo]) * size
        guess = line.slope[todo] / weight
        biases = np.clip(np.round(line.offset[todo] / guess), -_LARGEST_BIAS, _LARGEST_BIAS)[:, None] + _BIAS_STEPS
        sums = weight[:, None, None] * steps + biases[:, :, None]
        bounds = above[todo, None], below[todo, None]
        least, most = _multiplier_range(sums, *bounds, guess[:, None])
        scale = ((np.maximum(least, guess[:, None] / 2) + np.minimum(most, guess[:, None] * 2)) / 2 / unit).astype("f4")
        multiplier = np.abs(scale.astype(np.float64)) * unit
        least, most = _multiplier_range(sums, *bounds, multiplier)
        fits = (least * (1 + 1e-8) < multiplier) & (multiplier < most * (1 - 1e-8)) & (scale > 0)
        fits &= (multiplier > 2.0**-30) & (multiplier < 2.0**10)
        solved, choice = fits.any(axis=1), fits.argmax(axis=1)
        done, picked = todo[solved], (np.flatnonzero(solved), choice[solved])
        weights[done], bias[done], scales[done] = weight[solved], biases[picked], scale[picked]
        todo = todo[~solved]
    if todo.size:
        return None
    found = Convolution(weights.reshape(-1, 1, 1, 1), bias.astype(np.int32), Quantisation.of(scales), depthwise=True)
    return replace(found, activation=activation)


def _multiplier_range(sums: Array, above: Array, below: Array, near: Array) -> tuple[Array, Array]:
    # Rounding twice, first to the multiplier's exponent, pushes every product half of that unit away from zero.
    exponent = np.frexp(near)[1]
    push = np.sign(sums) * np.where(exponent < 0, np.ldexp(0.5, exponent), 0.0)[..., None]
    with np.errstate(divide="ignore"):
        first, second = (above - push) / sums, (below - push) / sums
    negative = np.signbit(sums)
    return np.where(negative, second, first).max(axis=-1), np.where(negative, first, second).min(axis=-1)

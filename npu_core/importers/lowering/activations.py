"""The activations that take several operators, softmax among them."""

import math
from typing import Any

import numpy as np

from npu_core.graph import Array
from npu_core.graph.options import make_options
from npu_core.importers.lowering.elementwise import (
    MASKED,
    activate,
    add,
    erf_of,
    maximum,
    minimum,
    multiply,
    pointwise,
    softplus,
    subtract,
)
from npu_core.importers.lowering.layout import as_rows
from npu_core.importers.lowering.movement import broadcast
from npu_core.importers.lowering.reduction import reduce
from npu_core.importers.lowering.view import Value, View, as_value, axis_of

_MASKED_SCORE = -40.0
"""Stands for minus infinity, which no integer range holds. Its weight in a softmax is 4e-18."""
_UNBOUNDED = 1e30


def clip(x: Value, low: Any = None, high: Any = None) -> Value:
    least, most = as_value(-np.inf if low is None else low), as_value(np.inf if high is None else high)
    if not isinstance(x, View) or isinstance(least, View) or isinstance(most, View) or least.size + most.size > 2:
        x = x if low is None else maximum(x, least)
        return x if high is None else minimum(x, most)
    floor, ceiling = float(least.item()), float(most.item())

    def emit(view: Value) -> Value:
        if (floor, ceiling) == (0, 6):
            return activate("RELU6", view)
        if floor > -_UNBOUNDED:
            view = activate("RELU", view) if floor == 0 else maximum(view, floor)
        return minimum(view, ceiling) if ceiling < _UNBOUNDED else view

    return pointwise(lambda array: np.minimum(np.maximum(array, floor), ceiling), emit, x)


def hard_sigmoid(x: Value, slope: float = 1 / 6, offset: float = 0.5) -> Value:
    """Written round RELU6, so that all but the last step folds into the layer before."""
    gain = 1.0 if math.isclose(slope, 1 / 6, rel_tol=1e-6) else 6 * slope
    return multiply(activate("RELU6", add(multiply(x, gain), 6 * offset)), 1 / 6)


def silu(x: Value, gain: float = 1.0) -> Value:
    return multiply(x, activate("LOGISTIC", multiply(x, gain)))


def gelu(x: Value, approximate: str = "none") -> Value:
    return activate({"none": "GELU", "tanh": "GELU tanh"}[approximate], x)


def elu(x: Value, alpha: float = 1.0, scale: float = 1.0, input_scale: float = 1.0) -> Value:
    """`scale × x` above zero, and `scale × alpha × (exp(input_scale × x) − 1)` below."""
    curve = multiply(activate("ELU", multiply(x, input_scale)), scale * alpha)
    return add(curve, multiply(activate("RELU", x), scale * (1 - alpha * input_scale)))


def mish(x: Value) -> Value:
    return multiply(x, activate("TANH", softplus(x)))


def erf(x: Value) -> Value:
    """Within 0.0004. As part of a GELU it is recognised, and exact."""

    def emit(view: Value) -> Value:
        near = clip(view, -3.0, 3.0)
        return activate("TANH", multiply(near, add(multiply(multiply(near, near), 0.10091), 1.12838)))

    return pointwise(erf_of, emit, x)


def softmax(x: Value, axis: int) -> Value:
    axis = axis_of(x, axis)
    if not isinstance(x, View):
        exponentials = np.exp(x - x.max(axis, keepdims=True))
        return np.asarray(exponentials / exponentials.sum(axis, keepdims=True))
    scores = _with_finite_mask(x, axis)
    assert isinstance(scores, View)
    rows = as_rows(scores, axis)
    return rows.result(x.out.unary("SOFTMAX", rows.tensor, make_options("Softmax", beta=1.0)), rows.columns)


def _with_finite_mask(x: View, axis: int) -> Value:
    if not x.origin or x.origin.operation != "mask":
        return x
    mask: Array = x.origin.detail
    hidden = mask <= MASKED
    if np.broadcast_to(hidden, x.shape).all(axis).any():
        return x
    return broadcast(add(multiply(x.origin.source, ~hidden), np.where(hidden, _MASKED_SCORE, mask)), x.shape)


def log_softmax(x: Value, axis: int) -> Value:
    """The logarithm of an 8-bit softmax would lose every small probability, so only its normaliser takes one."""
    shifted = subtract(x, reduce("max", x, [axis]))
    return subtract(shifted, activate("LOG", reduce("sum", activate("EXP", shifted), [axis])))

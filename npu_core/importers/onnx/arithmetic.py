"""ONNX's elementwise operators, activations and reductions. Parameters have the specification's names."""

import functools
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from npu_core.importers.lowering import activations, movement, reduction
from npu_core.importers.lowering.elementwise import (
    activate,
    add,
    divide,
    leaky_relu,
    maximum,
    minimum,
    multiply,
    power,
    prelu,
    softplus,
    subtract,
)
from npu_core.importers.lowering.reduction import reduce
from npu_core.importers.lowering.selection import comparison, where
from npu_core.importers.lowering.view import Unsupported, Value, View, axis_of, integers


def _like(x: Value, result: Value) -> Value:
    """A constant result in the type of `x`, which cuts the fraction off a quotient of integers."""
    return result if isinstance(x, View) or isinstance(result, View) else result.astype(x.dtype)


def _keeping_type(function: Callable[..., Value]) -> Callable[..., Value]:
    @functools.wraps(function)
    def apply(x: Value, *operands: Any, **attributes: Any) -> Value:
        return _like(x, function(x, *operands, **attributes))

    return apply


def _over_axis(function: Callable[[Value, int], Value]) -> Callable[..., Value]:
    """Before opset 13, a softmax took every axis from `axis` on as one."""

    def apply(x: Value, *, opset: int, axis: int | None = None) -> Value:
        first = axis_of(x, (-1 if opset >= 13 else 1) if axis is None else axis)
        if opset >= 13 or math.prod(x.shape[first + 1 :]) == 1:
            return function(x, first)
        return movement.reshape(function(movement.reshape(x, (*x.shape[:first], -1)), first), x.shape)

    return apply


def _reducer(function: Callable[[Value, list[int], bool], Value]) -> Callable[..., Value]:
    def apply(x: Value, axes: Any = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0) -> Value:
        along = [] if axes is None else integers(axes)
        if not along and noop_with_empty_axes:
            return function(movement.unsqueeze(x, [0]), [0], False)
        return function(x, along, bool(keepdims))

    return apply


def _log_sum_exp(x: Value, axes: list[int], keep: bool) -> Value:
    total = reduce("sum", activate("EXP", subtract(x, reduce("max", x, axes))), axes, keep)
    return add(activate("LOG", total), reduce("max", x, axes, keep))


def _arg_max(x: Value, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0, sign: int = 1) -> Value:
    if select_last_index:
        raise Unsupported("it takes the last of equal values")
    return reduction.arg_max(multiply(x, sign), axis, bool(keepdims))


def _cumulative_sum(x: Value, axis: Any, *, exclusive: int = 0, reverse: int = 0) -> Value:
    return reduction.cumulative_sum(x, axis_of(x, axis), exclusive=bool(exclusive), reverse=bool(reverse))


_OPERATORS: dict[str, Callable[..., Value]] = {
    "Abs": partial(activate, "ABS"),
    "Add": add,
    "Celu": lambda x, alpha=1.0: activations.elu(x, alpha, input_scale=1 / alpha),
    "Clip": lambda x, min=None, max=None: activations.clip(x, min, max),
    "CumSum": _cumulative_sum,
    "Div": divide,
    "Elu": lambda x, alpha=1.0: activations.elu(x, alpha),
    "Erf": activations.erf,
    "Exp": partial(activate, "EXP"),
    "Gelu": activations.gelu,
    "HardSigmoid": lambda x, alpha=0.2, beta=0.5: activations.hard_sigmoid(x, alpha, beta),
    "HardSwish": partial(activate, "HARD_SWISH"),
    "LeakyRelu": lambda x, alpha=0.01: leaky_relu(x, alpha),
    "Log": partial(activate, "LOG"),
    "LogSoftmax": _over_axis(activations.log_softmax),
    "Max": lambda *parts: functools.reduce(maximum, parts),
    "Mean": lambda *parts: divide(functools.reduce(add, parts), len(parts)),
    "Min": lambda *parts: functools.reduce(minimum, parts),
    "Mish": activations.mish,
    "Mul": multiply,
    "Neg": lambda x: multiply(x, -1),
    "Pow": power,
    "PRelu": prelu,
    "Reciprocal": lambda x: divide(1.0, x),
    "ReduceL1": _reducer(lambda x, axes, keep: reduction.norm(x, 1, axes, keep)),
    "ReduceL2": _reducer(lambda x, axes, keep: reduction.norm(x, 2, axes, keep)),
    "ReduceLogSum": _reducer(lambda x, axes, keep: activate("LOG", reduce("sum", x, axes, keep))),
    "ReduceLogSumExp": _reducer(_log_sum_exp),
    "ReduceMax": _reducer(partial(reduce, "max")),
    "ReduceMean": _reducer(partial(reduce, "mean")),
    "ReduceMin": _reducer(partial(reduce, "min")),
    "ReduceSum": _reducer(partial(reduce, "sum")),
    "ReduceSumSquare": _reducer(lambda x, axes, keep: reduce("sum", multiply(x, x), axes, keep)),
    "Relu": partial(activate, "RELU"),
    "Selu": lambda x, alpha=1.6732632, gamma=1.050701: activations.elu(x, alpha, gamma),
    "Sigmoid": partial(activate, "LOGISTIC"),
    "Softmax": _over_axis(activations.softmax),
    "Softplus": lambda x: softplus(x),
    "Softsign": lambda x: divide(x, add(activate("ABS", x), 1.0)),
    "Sqrt": lambda x: power(x, 0.5),
    "Sub": subtract,
    "Sum": lambda *parts: functools.reduce(add, parts),
    "Swish": lambda x, alpha=1.0: activations.silu(x, alpha),
    "Tanh": partial(activate, "TANH"),
    "com.microsoft.FastGelu": lambda x, bias=0.0: activations.gelu(add(x, bias), "tanh"),
    "com.microsoft.Gelu": lambda x: activations.gelu(x),
    "com.microsoft.QuickGelu": lambda x, alpha=1.702: activations.silu(x, alpha),
}

OPERATORS: dict[str, Callable[..., Any]] = {
    **{name: _keeping_type(function) for name, function in _OPERATORS.items()},
    "ArgMax": _arg_max,
    "ArgMin": partial(_arg_max, sign=-1),
    "Equal": comparison(np.equal),
    "Greater": comparison(np.greater),
    "GreaterOrEqual": comparison(np.greater_equal),
    "Less": comparison(np.less),
    "LessOrEqual": comparison(np.less_equal),
    "Where": where,
}

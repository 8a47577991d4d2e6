"""ATen's elementwise operators, activations, reductions and quantisation. Parameters have the schemas' names."""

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
from npu_core.importers.lowering.quantisation import cast, dequantise, quantise
from npu_core.importers.lowering.reduction import Reduction, reduce
from npu_core.importers.lowering.selection import comparison, where
from npu_core.importers.lowering.view import Value, View, axis_of, constant, integers

_FLOAT = np.dtype(np.float32)


def _axes(dim: Any) -> list[int]:
    return [] if dim is None else integers(dim)


def _scaled(x: Any, alpha: Any) -> Any:
    return x if alpha == 1 else multiply(x, alpha)


def _divide(x: Any, other: Any, rounding_mode: str | None = None) -> Value:
    if rounding_mode is None:
        return divide(*(cast(each, _FLOAT) if isinstance(each, View) else each for each in (x, other)))
    a, b = (constant(each, "an operand of a rounded division") for each in (x, other))
    return np.asarray({"floor": np.floor, "trunc": np.trunc}[rounding_mode](a / b), np.result_type(a, b))


def _reduce(kind: Reduction, x: Value, dim: Any = None, keepdim: bool = False, dtype: Any = None) -> Value:
    return reduce(kind, x, _axes(dim), keepdim)


def _extreme(kind: Reduction, x: Value, dim: Any = None, keepdim: bool = False) -> Any:
    """`max` of everything, of two tensors, or along an axis with its indices."""
    if isinstance(dim, View | np.ndarray):
        return (maximum if kind == "max" else minimum)(x, dim)
    values = _reduce(kind, x, dim, keepdim)
    return values if dim is None else [values, _arg_max(x, dim, keepdim, sign=1 if kind == "max" else -1)]


def _arg_max(x: Value, dim: int | None = None, keepdim: bool = False, *, sign: int = 1) -> Value:
    flat = movement.reshape(x, [-1]) if dim is None else x
    return reduction.arg_max(multiply(flat, sign), dim or 0, keepdim)


def _variance(
    x: Value, dim: Any = None, unbiased: bool = True, keepdim: bool = False, *, correction: Any = None
) -> Value:
    dim, unbiased = (None, dim) if isinstance(dim, bool) else (dim, unbiased)
    return reduction.variance(x, _axes(dim), int(unbiased) if correction is None else correction, keepdim)


def _norm(x: Value, ord: Any = 2, dim: Any = None, keepdim: bool = False, dtype: Any = None) -> Value:
    return reduction.norm(x, 2 if ord is None else ord, _axes(dim), keepdim)


def _glu(x: Value, dim: int = -1) -> Value:
    values, gates = movement.chunks(x, x.shape[dim] // 2, dim)
    return multiply(values, activate("LOGISTIC", gates))


def _weight_norm(v: Value, g: Value, dim: int = 0) -> Value:
    return multiply(v, divide(g, reduction.norm(v, 2, [axis for axis in range(v.ndim) if axis != axis_of(v, dim)])))


def _quantise(
    x: Value, scale: Any, zero_point: Any, quant_min: Any, quant_max: Any, dtype: Any, axis: int = 0
) -> Value:
    ends = integers(quant_min)[0], integers(quant_max)[0]
    return quantise(x, scale, 0 if zero_point is None else zero_point, dtype, axis, ends=ends)


def _fake_quantise(x: Value, scale: Any, zero_point: Any, quant_min: int, quant_max: int, axis: int = 0) -> Value:
    dtype = next(each for each in "BbHhi" if np.iinfo(each).min <= quant_min and quant_max <= np.iinfo(each).max)
    return dequantise(_quantise(x, scale, zero_point, quant_min, quant_max, dtype, axis), scale, zero_point, axis)


def _softmax(function: Callable[[Value, int], Value]) -> Callable[..., Value]:
    return lambda x, dim, dtype=None: function(x, dim)


_CURVES = {"abs": "ABS", "exp": "EXP", "hardswish": "HARD_SWISH", "log": "LOG", "relu": "RELU", "relu6": "RELU6"}
_CURVES |= {"rsqrt": "RSQRT", "sigmoid": "LOGISTIC", "tanh": "TANH"}

_COMPARISONS = {
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}

OPERATORS: dict[str, Callable[..., Any]] = {
    **{name: comparison(test) for name, test in _COMPARISONS.items()},
    **{name: partial(activate, curve) for name, curve in _CURVES.items()},
    **dict.fromkeys(("_log_softmax", "log_softmax"), _softmax(activations.log_softmax)),
    **dict.fromkeys(("_safe_softmax", "_softmax", "softmax"), _softmax(activations.softmax)),
    **dict.fromkeys(("clamp", "clip"), lambda x, min=None, max=None: activations.clip(x, min, max)),
    **dict.fromkeys(("mul", "multiply"), lambda x, other: multiply(x, other)),
    "_weight_norm": _weight_norm,
    "add": lambda x, other, alpha=1: add(x, _scaled(other, alpha)),
    "addcmul": lambda x, tensor1, tensor2, value=1: add(x, _scaled(multiply(tensor1, tensor2), value)),
    "amax": partial(_reduce, "max"),
    "amin": partial(_reduce, "min"),
    "argmax": _arg_max,
    "argmin": partial(_arg_max, sign=-1),
    "celu": lambda x, alpha=1.0: activations.elu(x, alpha, input_scale=1 / alpha),
    "clamp_max": lambda x, max: activations.clip(x, None, max),
    "clamp_min": lambda x, min: activations.clip(x, min),
    "cumsum": lambda x, dim, dtype=None: reduction.cumulative_sum(x, axis_of(x, dim)),
    "elu": activations.elu,
    "erf": activations.erf,
    "expm1": lambda x: add(activate("EXP", x), -1.0),
    "gelu": activations.gelu,
    "glu": _glu,
    "hardsigmoid": lambda x: activations.hard_sigmoid(x),
    "hardtanh": lambda x, min_val=-1.0, max_val=1.0: activations.clip(x, min_val, max_val),
    "leaky_relu": lambda x, negative_slope=0.01: leaky_relu(x, negative_slope),
    "linalg_norm": _norm,
    "linalg_vector_norm": _norm,
    "log10": lambda x: divide(activate("LOG", x), np.log(10)),
    "log1p": lambda x: activate("LOG", add(x, 1.0)),
    "log2": lambda x: divide(activate("LOG", x), np.log(2)),
    "log_sigmoid": lambda x: softplus(x, -1.0),
    "masked_fill": lambda x, mask, value: where(mask, value, x),
    "max": partial(_extreme, "max"),
    "maximum": lambda x, other: maximum(x, other),
    "mean": partial(_reduce, "mean"),
    "min": partial(_extreme, "min"),
    "minimum": lambda x, other: minimum(x, other),
    "mish": activations.mish,
    "neg": lambda x: multiply(x, -1),
    "norm": lambda x, p=2, dim=None, keepdim=False, dtype=None: _norm(x, p, dim, keepdim),
    "pow": power,
    "prelu": lambda x, weight: prelu(x, movement.reshape(weight, (-1,) + (1,) * (x.ndim - 2))),
    "reciprocal": lambda x: divide(1.0, x),
    "rsub": lambda x, other, alpha=1: subtract(other, _scaled(x, alpha)),
    "selu": lambda x: activations.elu(x, 1.6732632, 1.050701),
    "silu": lambda x: activations.silu(x),
    "softplus": lambda x, beta=1.0, threshold=20.0: softplus(x, beta),
    "sqrt": lambda x: power(x, 0.5),
    "square": lambda x: power(x, 2),
    "std": lambda x, *arguments, **keywords: power(_variance(x, *arguments, **keywords), 0.5),
    "sub": lambda x, other, alpha=1: subtract(x, _scaled(other, alpha)),
    "sum": partial(_reduce, "sum"),
    "var": _variance,
    "where": where,
}

ON_INTEGERS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("div", "divide", "true_divide"), _divide),
    "fake_quantize_per_channel_affine": lambda x, scale, zero_point, axis, *ends: _fake_quantise(
        x, scale, zero_point, ends[0], ends[1], axis
    ),
    "fake_quantize_per_tensor_affine": _fake_quantise,
    "quantized_decomposed.dequantize_per_channel": lambda x, scales, zero_points, axis, *ends, out_dtype=None: (
        dequantise(x, scales, zero_points, axis)
    ),
    "quantized_decomposed.dequantize_per_tensor": lambda x, scale, zero_point, *ends, out_dtype=None: dequantise(
        x, scale, zero_point
    ),
    "quantized_decomposed.quantize_per_channel": lambda x, scales, zero_points, axis, low, high, dtype: _quantise(
        x, scales, zero_points, low, high, dtype, axis
    ),
    "quantized_decomposed.quantize_per_tensor": _quantise,
}

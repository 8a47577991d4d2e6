"""ONNX's QDQ pair, its conversions, and the QOperator forms, each of which is a float operator between such a pair."""

from collections.abc import Callable
from typing import Any

import numpy as np

from npu_core.importers.lowering import linear, movement
from npu_core.importers.lowering.quantisation import cast, dequantise, quantise
from npu_core.importers.lowering.view import Value, View, constant
from npu_core.importers.onnx import arithmetic, layers
from npu_core.importers.onnx.tensors import numpy_type, with_optional


def _type_of(x: Value) -> np.dtype[Any]:
    return x.dtype if not isinstance(x, View) else x.stored_as.dtype if x.stored_as else x.tensor.dtype


def _quantise_linear(
    x: Value,
    scale: Value,
    zero_point: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    saturate: int = 1,
    precision: int = 0,
) -> Value:
    if zero_point is None:
        zero_point = np.zeros(scale.shape, numpy_type(output_dtype) if output_dtype else np.uint8)
    return quantise(x, scale, zero_point, _type_of(zero_point), axis, block_size)


def _dequantise_linear(
    x: Value,
    scale: Value,
    zero_point: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Value:
    return dequantise(x, scale, zero_point, axis, block_size)


def _requantised(result: Value, scale: Value, zero_point: Value | None, like: Value) -> Value:
    return _quantise_linear(result, scale, np.zeros((), _type_of(like)) if zero_point is None else zero_point)


def _conv(*inputs: Any, **attributes: Any) -> Value:
    x, x_scale, x_zero, w, w_scale, w_zero, y_scale, y_zero, b = with_optional(inputs, 9)
    bias = None if b is None else constant(b, "its bias") * (constant(x_scale) * constant(w_scale)).ravel()
    result = layers.conv(dequantise(x, x_scale, x_zero), dequantise(w, w_scale, w_zero, 0), bias, **attributes)
    return _requantised(result, y_scale, y_zero, x)


def _gemm(*inputs: Any, alpha: float = 1.0, transA: int = 0, transB: int = 0) -> Value:
    a, a_scale, a_zero, b, b_scale, b_zero, c, y_scale, y_zero = with_optional(inputs, 9)
    bias = None if c is None else constant(c, "its bias") * (constant(a_scale) * constant(b_scale)).ravel()
    reals = dequantise(a, a_scale, a_zero), dequantise(b, b_scale, b_zero, 0 if transB else 1)
    result = layers.gemm(*reals, bias, alpha=alpha, beta=alpha, transA=transA, transB=transB)
    return result if y_scale is None else _requantised(result, y_scale, y_zero, a)


def _around(function: Callable[..., Value], operands: int) -> Callable[..., Value]:
    """The inputs are each operand with its scale and zero point, then the result's scale and zero point."""

    def apply(*inputs: Any, channels_last: int = 0, **attributes: Any) -> Value:
        given = with_optional(inputs, 3 * operands + 2)
        reals = [
            dequantise(given[place], given[place + 1], given[place + 2], -1) for place in range(0, 3 * operands, 3)
        ]
        if channels_last:
            reals = [movement.rearrange(real, lambda array: np.moveaxis(array, -1, 1)) for real in reals]
        result = function(*reals, **attributes)
        if channels_last:
            result = movement.rearrange(result, lambda array: np.moveaxis(array, 1, -1))
        return _requantised(result, given[3 * operands], given[3 * operands + 1], given[0])

    return apply


def _concat(scale: Value, zero_point: Value, *inputs: Any, axis: int) -> Value:
    parts = [dequantise(*inputs[place : place + 3]) for place in range(0, len(inputs), 3)]
    return _quantise_linear(movement.concatenate(parts, axis), scale, zero_point)


_FLOAT = arithmetic.OPERATORS | layers.OPERATORS
_OPERANDS = {"Add": 2, "Mul": 2, "AveragePool": 1, "GlobalAveragePool": 1, "LeakyRelu": 1, "Sigmoid": 1, "Softmax": 1}

OPERATORS: dict[str, Callable[..., Any]] = {
    "Cast": lambda x, to, saturate=1, round_mode="up": cast(x, numpy_type(to)),
    "CastLike": lambda x, like, saturate=1, round_mode="up": cast(x, _type_of(like)),
    "DequantizeLinear": _dequantise_linear,
    "QLinearConv": _conv,
    "QLinearMatMul": _around(linear.matmul, 2),
    "QuantizeLinear": _quantise_linear,
    "com.microsoft.DequantizeLinear": _dequantise_linear,
    "com.microsoft.QGemm": _gemm,
    "com.microsoft.QLinearConcat": _concat,
    "com.microsoft.QuantizeLinear": _quantise_linear,
    **{f"com.microsoft.QLinear{name}": _around(_FLOAT[name], count) for name, count in _OPERANDS.items()},
}

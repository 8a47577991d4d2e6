"""16-bit forms of the operators that have only 8-bit kernels, made of operators that have 16-bit ones.

Each form appends its operators to an emitter and returns its result, which has the quantisation `q`.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from npu_core.graph import Operator, Quantisation, Tensor
from npu_core.graph.builder import Emitter
from npu_core.graph.operators import activation_bounds
from npu_core.quantise.ranges import quantisation_for

_INT8, _INT16 = np.dtype(np.int8), np.dtype(np.int16)
_UNIT = Quantisation.of(2.0**-15)
_ELU_REACH = 6.0
#: GELU(x) is x · logistic(x · (a + b·x²)), to within 0.0005.
_GELU_LINEAR, _GELU_CUBIC = 1.5957691, 0.0713548

Form = Callable[[Emitter, Operator, list[Tensor], Quantisation], Tensor]


def _up_to(bound: float) -> Quantisation:
    return quantisation_for((0.0, bound), _INT16)


def _reach(x: Tensor) -> float:
    return x.q.scale * np.iinfo(_INT16).max


def _constant(out: Emitter, values: ArrayLike, q: Quantisation | None = None) -> Tensor:
    real = np.atleast_1d(np.asarray(values, float))
    q = q or _up_to(float(abs(real).max()))
    return out.constant(np.round(real / q.scale).clip(-(2**15), 2**15 - 1), _INT16, q)


def _hard_swish(out: Emitter, operator: Operator, inputs: list[Tensor], q: Quantisation) -> Tensor:
    """x · g, where the gate g = x/6 + 1/2 is cut off at 0 by a ReLU and at 1 by its own range."""
    (x,) = inputs
    if len(x.shape) == 4 and x.shape[0] == 1:
        channels, unit = x.shape[3], Quantisation.of(x.q.scale / 6 / 64)
        weights = out.constant(np.full((1, 1, 1, channels), 64), _INT8, Quantisation.of(1 / 6 / 64))
        bias = out.constant(np.full(channels, round(0.5 / unit.scale)), np.int64, unit)
        gate = out.conv(x, weights, bias, activation="RELU", q=_UNIT, depthwise=True)
    else:
        sixth = out.binary("MUL", x, _constant(out, 1 / 6), q=_up_to(0.5))
        gate = out.binary("ADD", sixth, _constant(out, 0.5), "RELU", q=_UNIT)
    return out.binary("MUL", x, gate, q=q)


def _prelu(out: Emitter, operator: Operator, inputs: list[Tensor], q: Quantisation) -> Tensor:
    """max(x, 0) + slope · min(x, 0)."""
    x, slopes = inputs
    below = out.binary("MUL", out.binary("MINIMUM", x, _constant(out, 0, x.q)), slopes, q=q)
    return out.binary("ADD", out.unary("RELU", x), below, q=q)


def _elu(out: Emitter, operator: Operator, inputs: list[Tensor], q: Quantisation) -> Tensor:
    """max(x, 0) + ELU(min(x, 0)). The second term is bounded, so 8 bits serve it whatever the range of x."""
    (x,) = inputs
    reach = min(_reach(x), _ELU_REACH)
    below = out.add("QUANTIZE", [x], out.tensor(x, q=quantisation_for((-reach, 0.0), _INT8), dtype=_INT8))
    curve = out.unary("ELU", below, q=quantisation_for((float(np.expm1(-reach)), 0.0), _INT8))
    wide = out.add("QUANTIZE", [curve], out.tensor(x, q=_UNIT))
    return out.binary("ADD", out.unary("RELU", x), wide, q=q)


def _gelu(out: Emitter, operator: Operator, inputs: list[Tensor], q: Quantisation) -> Tensor:
    """Past |x| = 5 the square saturates, and the logistic already has."""
    (x,) = inputs
    square = out.binary("MUL", x, x, q=_up_to(25.0))
    cubic = out.binary("MUL", square, _constant(out, _GELU_CUBIC), q=_up_to(25 * _GELU_CUBIC))
    slope = out.binary("ADD", cubic, _constant(out, _GELU_LINEAR), q=_up_to(25 * _GELU_CUBIC + _GELU_LINEAR))
    gate = out.unary("LOGISTIC", out.binary("MUL", x, slope, q=_up_to(12.0)), q=_UNIT)
    return out.binary("MUL", x, gate, q=q)


def _squared_difference(out: Emitter, operator: Operator, inputs: list[Tensor], q: Quantisation) -> Tensor:
    reach = max(np.sqrt(q.scale * np.iinfo(_INT16).max), max(map(_reach, inputs)) * 2.0**-12)
    difference = out.binary("SUB", inputs[0], inputs[1], q=_up_to(reach))
    return out.binary("MUL", difference, difference, q=q)


def _clamp(out: Emitter, operator: Operator, inputs: list[Tensor], q: Quantisation) -> Tensor:
    (x,), (low, high) = inputs, activation_bounds(operator)
    x = out.unary("QUANTIZE", x, q=q)
    return out.binary("MINIMUM", out.binary("MAXIMUM", x, _constant(out, low, q)), _constant(out, high, q))


WIDE_FORMS: dict[str, Form] = {
    "HARD_SWISH": _hard_swish,
    "PRELU": _prelu,
    "ELU": _elu,
    "GELU": _gelu,
    "SQUARED_DIFFERENCE": _squared_difference,
    "RELU_N1_TO_1": _clamp,
    "RELU_0_TO_1": _clamp,
}

"""The integer kernels in which TensorFlow Lite Micro (TFLM) rounds unlike LiteRT.

TFLM is what ships, and Vela follows it, so its rounding is the right one. Every other kernel is left to LiteRT.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache

import numpy as np
from numpy.typing import DTypeLike

from npu_core.arithmetic import Rounding, narrow_multiplier, quantise_multiplier, rescale
from npu_core.evaluate.layers import output_range
from npu_core.graph import ABSENT, Array, Operator, Quantisation, Tensor, write_model
from npu_core.graph.builder import Emitter
from npu_core.graph.operators import is_feature_map, operands_of
from npu_core.graph.options import ACTIVATIONS
from npu_core.graph.reference import ReferenceRunner

Values = Callable[[Tensor], Array]
"""Gives a tensor's values, with a leading sample axis."""
MicroKernel = Callable[[Operator, Values], list[Array]]
"""Gives an operator's outputs, and then the new values of its variables."""

LSTM = "UNIDIRECTIONAL_SEQUENCE_LSTM"
_INT16 = (-(2**15), 2**15 - 1)
_GATE_EXPONENT = -12  # the gates' sums are Q3.12
_UNIT_SCALE = 2.0**-15  # and their activations Q0.15
_HIDDEN, _CELL = 18, 19
_LSTM_INPUTS = frozenset({*range(9), *range(12, 16), _HIDDEN, _CELL})


def micro_kernel(operator: Operator) -> MicroKernel | None:
    """TFLM's kernel, where it is not LiteRT's."""
    if operator.kind == "FULLY_CONNECTED" and _is_integer_dense(operator):
        return _fully_connected
    return _lstm if operator.kind == LSTM and _is_integer_lstm(operator) else None


def _is_integer_dense(operator: Operator) -> bool:
    layer = operands_of(operator)
    return (
        operator.options is not None
        and not operator.options.weightsFormat
        and is_feature_map(layer.source)
        and is_feature_map(layer.output)
        and _is_weight_matrix(layer.weights)
        and (layer.bias is None or (layer.bias.dtype.kind == "i" and layer.bias.size == layer.channels))
        and layer.source.size * layer.channels == layer.output.size * layer.weights.shape[1]
    )


def _is_weight_matrix(weights: Tensor) -> bool:
    return weights.dtype in (np.int8, np.uint8) and weights.quantisation is not None and len(weights.shape) == 2


def _fully_connected(operator: Operator, values: Values) -> list[Array]:
    layer = operands_of(operator)
    x, y = values(layer.source), layer.output
    rows = x.reshape(len(x), -1, layer.weights.shape[1])
    scaled = _scaled_products(rows, layer.source.q, layer.weights, layer.bias, y.q.scale, values)
    clipped = np.clip(scaled + y.q.zero_point, *output_range(operator))
    return [clipped.astype(y.dtype).reshape(len(clipped), *y.shape)]


def _scaled_products(
    rows: Array,
    q: Quantisation,
    weights: Tensor,
    bias: Tensor | None,
    output_scale: float,
    values: Values,
    precision: DTypeLike = np.float64,
) -> Array:
    """A matrix product in steps of `output_scale`. Double precision holds these sums exactly.

    `precision` is that in which the scales of the rows and of the weights are multiplied.
    """
    matrix = np.subtract(values(weights), weights.q.zero_point, dtype=np.float64).swapaxes(1, 2)
    sums = (np.subtract(rows, q.zero_point, dtype=np.float64) @ matrix).astype(np.int64)
    if bias is not None:
        sums = sums + values(bias).reshape(-1, 1, bias.size)
    product = weights.q.scales.astype(precision) * q.scales[0]
    multiplier, shift = quantise_multiplier(product.astype(np.float64) / output_scale)
    if rows.dtype == np.int16 and (bias is None or bias.dtype == np.int64):
        return rescale(sums, *narrow_multiplier(multiplier, shift), Rounding.NATURAL)
    return rescale(sums, multiplier, shift)


def _is_integer_lstm(operator: Operator) -> bool:
    """Whether it is the plain kind that TFLM has: four gates, and no peepholes, projection or normalisation."""
    inputs = operator.inputs
    return (
        {slot for slot, tensor in enumerate(inputs) if tensor is not ABSENT and tensor.size} == _LSTM_INPUTS
        and operator.options.fusedActivationFunction == ACTIVATIONS["TANH"]
        and all(map(is_feature_map, (inputs[0], inputs[_HIDDEN], inputs[_CELL], operator.output)))
        and all(map(_is_weight_matrix, inputs[1:9]))
        and inputs[_HIDDEN].is_variable
        and inputs[_CELL].is_variable
        and inputs[_CELL].dtype == np.int16
        and len(inputs[0].shape) == 3
    )


def lstm_as_vela_lowers_it(operator: Operator, values: Values) -> list[Array]:
    """TFLM's LSTM, but with multipliers that are worked out in single precision."""
    return _lstm(operator, values, np.float32)


def _lstm(operator: Operator, values: Values, precision: DTypeLike = np.float64) -> list[Array]:
    inputs, options = operator.inputs, operator.options
    source, hidden_state, cell_state = inputs[0], inputs[_HIDDEN], inputs[_CELL]
    x = values(source) if options.timeMajor else values(source).swapaxes(1, 2)  # [samples, time, batch, features]
    hidden, cell = (values(state).reshape(len(x), x.shape[2], -1) for state in (hidden_state, cell_state))
    cell_scale, limits = cell_state.q.scale, np.iinfo(hidden_state.dtype)
    cell_limit = int(min(options.cellClip / cell_scale, _INT16[1]))

    def gate(index: int, step: int, kind: str) -> Array:
        scale = 2.0**_GATE_EXPONENT
        direct = _scaled_products(x[:, step], source.q, inputs[1 + index], inputs[12 + index], scale, values, precision)
        recurrent = _scaled_products(hidden, hidden_state.q, inputs[5 + index], None, scale, values, precision)
        return _activated(kind, _GATE_EXPONENT, _saturated_sum([direct, recurrent]))

    outputs = []
    for step in range(x.shape[1]):
        kept = _product(gate(1, step, "LOGISTIC"), cell, _UNIT_SCALE)
        added = _product(gate(0, step, "LOGISTIC"), gate(2, step, "TANH"), _UNIT_SCALE**2 / cell_scale)
        cell = _saturated_sum([kept, added])
        if options.cellClip > 0:
            cell = np.clip(cell, -cell_limit, cell_limit)
        shown = _activated("TANH", round(np.log2(cell_scale)), cell)
        hidden = _product(shown, gate(3, step, "LOGISTIC"), _UNIT_SCALE**2 / hidden_state.q.scale)
        hidden = np.clip(hidden + hidden_state.q.zero_point, limits.min, limits.max).astype(hidden_state.dtype)
        outputs.append(hidden)
    return [np.stack(outputs, axis=1 if options.timeMajor else 2), hidden, cell.astype(np.int16)]


def _saturated_sum(terms: Sequence[Array]) -> Array:
    total: Array = np.clip(sum(np.clip(term, *_INT16) for term in terms), *_INT16)
    return total


def _product(a: Array, b: Array, scale: float) -> Array:
    return rescale(np.multiply(a, b, dtype=np.int64), *quantise_multiplier(scale))


def _activated(kind: str, exponent: int, x: Array) -> Array:
    result: Array = _activation_table(kind, exponent)[x - _INT16[0]]
    return result


@cache
def _activation_table(kind: str, exponent: int) -> Array:
    """LOGISTIC or TANH of every 16-bit value at the scale 2^`exponent`. The two runtimes share these kernels."""
    x, out = Tensor("x", (2**16,), np.dtype(np.int16), Quantisation.of(2.0**exponent)), Emitter()
    model = out.model([x], [out.unary(kind, x, q=Quantisation.of(_UNIT_SCALE))])
    table: Array = ReferenceRunner(write_model(model)).run([np.arange(_INT16[0], 2**15, dtype=np.int16)[None]])[0][0]
    return table

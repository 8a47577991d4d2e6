"""Cheaper integer forms of SOFTMAX. They equal it in real arithmetic, and differ only in how they round.

Vela's exact softmax takes about thirty passes and a 1 KiB table. Both forms here start with EXP(x − max), and divide
by the sum through two multiplications by its RSQRT.
"""

from __future__ import annotations

import numpy as np

from npu_core.compress.float_model.nodes import is_expectation
from npu_core.graph import Graph, Operator, Quantisation, Tensor
from npu_core.graph.builder import Emitter
from npu_core.support.integers import ceil_div

_CLASSES = range(3, 17)  # two classes have an exact short form; with more than 16, an 8-bit sum is too coarse
_MOST_BINS = 64
_UNIT = Quantisation.of(1 / 255, -128)
_INT16_MAX = 2**15 - 1


def shorten_softmax(graph: Graph) -> bool:
    """Put a classifier's last SOFTMAX in 8-bit steps, in place, if it is the only output. That saves flash.

        x ─ SOFTMAX ─ y          x ─ SUB (max) ─ EXP ─┬─────────────────── MUL ─ MUL ─ y
                                                      └─ sum ─ RSQRT ───────┴─────┘

    The order of the classes stays, and each probability is within 0.04 of its exact value.
    """
    operator = graph.producers().get(graph.outputs[0]) if len(graph.outputs) == 1 else None
    if operator is None or not _is_plain_softmax(operator):
        return False
    x, y = operator.inputs[0], operator.output
    if x.shape != (1, x.size) or x.size not in _CLASSES:
        return False
    out, classes = Emitter(y), x.size
    best = out.pool("MAX_POOL_2D", out.reshape(x, (1, 1, classes, 1)), (1, classes), 1)
    powers = _powers(out, x, out.reshape(best, (1, 1)))
    ones, zero = out.constant(np.ones(x.shape), np.int8, Quantisation.of(1)), out.constant([0], q=_bias_unit(powers))
    # A sum of exactly one must be a whole number of steps, so that a certain answer stays certain.
    root = out.unary("RSQRT", out.dense(powers, ones, zero, q=Quantisation.of(1 / (255 // classes), -128)), q=_UNIT)
    result = out.binary("MUL", out.binary("MUL", powers, root), root, q=y.q)
    graph.replace([operator], out.write_to(result, y))
    return True


def shorten_expectations(graph: Graph) -> bool:
    """Divide after summing, in place, wherever only the expectation of a softmax is used. That saves cycles.

        x ─ SOFTMAX ─ CONV_2D (one output) ─ y          x ─ SUB (max) ─ EXP ─┬─ CONV_2D ────── MUL ─ MUL ─ y
                                                                             └─ sum ─ RSQRT ────┴─────┘

    YOLOv8's boxes are such expectations. The sums and the division have 16 bits, so they lose no precision.
    """
    producers, readers, changed = graph.producers(), graph.consumers(), False
    for weighing in [operator for operator in graph.operators if is_expectation(operator, producers)]:
        softmax = producers[weighing.inputs[0]]
        is_private = readers[softmax.output] == [weighing] and softmax.output not in graph.outputs
        is_plain = _is_plain_softmax(softmax) and weighing.output.dtype == np.int8
        if is_private and is_plain and softmax.output.shape[-1] <= _MOST_BINS:
            graph.replace([softmax, weighing], _expectation(softmax, weighing))
            changed = True
    return changed


def _expectation(softmax: Operator, weighing: Operator) -> list[Operator]:
    x, values, y = softmax.inputs[0], weighing.inputs[1], weighing.output
    out, bins = Emitter(softmax.output), x.shape[-1]
    best = x
    while (depth := best.shape[-1]) > 1:  # the halves of an odd depth overlap
        half, axis = ceil_div(depth, 2), len(x.shape) - 1
        best = out.binary("MAXIMUM", out.slice(best, axis, 0, half), out.slice(best, axis, depth - half, depth))
    powers = _powers(out, x, best)
    powers = out.add("QUANTIZE", [powers], out.tensor(powers, q=Quantisation.of(_UNIT.scale), dtype=np.int16))

    def summed(weights: Tensor, most: float) -> Tensor:
        zero = out.constant([0], np.int64, _bias_unit(powers, weights.q.scale))
        result = out.repeat(weighing, [powers, weights, zero], y.shape)
        result.dtype, result.quantisation = powers.dtype, _int16_up_to(most)
        return result

    sizes = np.abs(values.dequantise())
    total = summed(out.constant(np.ones(values.shape), np.int8, Quantisation.of(1)), bins)
    root = out.unary("RSQRT", total, q=_int16_up_to(1))
    halfway = out.binary("MUL", summed(values, sizes.sum()), root, q=_int16_up_to(np.linalg.norm(sizes)))
    out.add("QUANTIZE", [out.binary("MUL", halfway, root, q=_int16_up_to(sizes.max()))], y)
    return out.operators


def _is_plain_softmax(operator: Operator) -> bool:
    is_int8 = all(tensor.dtype == np.int8 for tensor in operator.inputs + operator.outputs)
    return operator.kind == "SOFTMAX" and operator.options.beta == 1 and is_int8


def _powers(out: Emitter, x: Tensor, best: Tensor) -> Tensor:
    return out.unary("EXP", out.binary("SUB", x, best, q=Quantisation.of(x.q.scale, 127)), q=_UNIT)


def _bias_unit(x: Tensor, weight_scale: float = 1) -> Quantisation:
    return Quantisation.of(x.q.scale * weight_scale)


def _int16_up_to(most: float | np.floating) -> Quantisation:
    return Quantisation.of(max(float(most), 1e-6) / _INT16_MAX)

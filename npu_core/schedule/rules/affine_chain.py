"""Arithmetic with constants, as one 1×1 depthwise convolution or as nothing.

An elementwise operator re-reads its constant from flash for every block, and each link of a chain is a pass over the
tensor. Float links run on the CPU. A chain qualifies if some weight, bias and scale reproduce all 256 cases of each
channel; if it changes no stored value, it goes.

    x ─ MUL (c) ─ ADD (c) ─ y                      x ─ DEPTHWISE ─ y
    x ─ DEQUANTIZE ─ NEG ─ QUANTIZE ─ y            x ─ DEPTHWISE ─ y
    x ─ QUANTIZE ─ QUANTIZE (back) ─ y             x
"""

from collections.abc import Sequence

import numpy as np

from npu_core.graph import Array, Operator, Quantisation, Tensor
from npu_core.graph.operators import is_feature_map
from npu_core.graph.options import ACTIVATIONS
from npu_core.schedule.rewriter.emit import Replacement
from npu_core.schedule.rewriter.rule import Edit, LocalRule, Refusal, RewriteContext, require
from npu_core.schedule.rewriter.tables import Line, as_image, every_value, fit_depthwise, is_per_channel, tabulate

_ARITHMETIC = {"ADD", "SUB", "MUL", "DIV"}
_CLAMPS = {"RELU", "RELU6", "RELU_N1_TO_1"}
_KINDS = {*_ARITHMETIC, *_CLAMPS, "QUANTIZE", "DEQUANTIZE", "NEG"}
_LONGEST_CHAIN = 8


def _is_link(operator: Operator | None) -> bool:
    if operator is None or operator.kind not in _KINDS or len(operator.activations) != 1:
        return False
    (x,) = operator.activations
    if x.shape != operator.output.shape or x.is_variable or (operator.kind == "DIV" and x is operator.inputs[1]):
        return False
    return all(tensor is x or (is_per_channel(tensor) and len(tensor.shape) <= 4) for tensor in operator.inputs)


def _rewrite(context: RewriteContext, operator: Operator) -> Edit:
    require(_is_link(operator), "it is not a function of one tensor and one constant for each channel")
    require(is_feature_map(operator.activations[0]), "it does not start from a quantised tensor")
    chain = [operator]
    while len(chain) < _LONGEST_CHAIN and _is_link(reader := context.sole_reader(chain[-1].output)) and reader:
        chain.append(reader)
    refusal = Refusal()
    for length in range(len(chain), 0, -1):
        try:
            return as_weights(chain[:length])
        except Refusal as reason:
            refusal = reason
    raise refusal


def as_weights(chain: Sequence[Operator]) -> Edit:
    """The edit that replaces all of `chain`."""
    x, y = chain[0].activations[0], chain[-1].output
    require(is_feature_map(y) and x.dtype == y.dtype and x.dtype.itemsize == 1, "its ends are not of one 8-bit type")
    channels = max((tensor.size for link in chain for tensor in link.inputs if tensor.is_constant), default=1)
    table = tabulate(chain, x, channels)
    if x.q.scale == y.q.scale and (table == every_value(x)[:, None]).all():
        return Replacement(chain[-1]).edit(x, f"{len(chain)} operators changed no value", chain[:-1])
    # Vela fuses a lone clamp, and a lone QUANTIZE would still be one pass.
    require(len(chain) > 1 or chain[0].kind in _ARITHMETIC, "it is a single pass already")
    require(x.dtype == np.int8, "uint8 weights have no scale for each channel")
    last = chain[-1]
    activation = ACTIVATIONS[last.kind] if last.kind in _CLAMPS else getattr(last.options, "fusedActivationFunction", 0)
    # Halves round away from the zero point. With that at the bottom of the range, they all round one way.
    for quantisation in (y.q, Quantisation.of(y.q.scale, -128))[: 1 if activation else 2]:
        out = Replacement(last)
        line = _line(chain, channels, y.q.zero_point - quantisation.zero_point)
        found = fit_depthwise(table, table, line, x, out.tensor(y, q=quantisation), activation)
        if found is not None:
            depth = (1, *x.shape)[-1]
            result = found.with_channels(np.arange(depth) % channels).emit(out, as_image(out, x), quantisation)
            if (tabulate(out.operators, x, depth) == table).all():
                return out.edit(result, f"{' and '.join(link.kind for link in chain)} as weights", chain[:-1])
    raise Refusal("no weights round as it does")


def _line(chain: Sequence[Operator], channels: int, raised: int) -> Line:
    slope, offset, weight = np.ones(channels), np.zeros(channels), np.ones(channels)
    for link in chain:
        constant = next((tensor for tensor in link.inputs if tensor.is_constant), None)
        if link.kind == "NEG" or (link.kind == "SUB" and constant is link.inputs[0]):
            slope, offset = -slope, -offset
        if constant is None:
            require(link.kind not in _ARITHMETIC, "it combines the tensor with itself")
        elif link.kind in ("MUL", "DIV"):
            factor = _real(constant)
            require(link.kind == "MUL" or factor.all(), "it divides by zero")
            factor = factor if link.kind == "MUL" else 1 / factor
            slope, offset = slope * factor, offset * factor
            weight = weight * np.round(factor / constant.q.scale) if is_feature_map(constant) else weight
        else:
            offset = offset + _real(constant) * (-1 if link.kind == "SUB" and constant is link.inputs[1] else 1)
    x, y = chain[0].activations[0], chain[-1].output
    return Line(slope * x.q.scale / y.q.scale, offset / y.q.scale + raised, weight)


def _real(constant: Tensor) -> Array:
    values = constant.dequantise().ravel().astype(np.float64)
    require(np.isfinite(values).all(), "its constant is not finite")
    return values


RULE = LocalRule(
    "affine_chain", "Arithmetic with constants takes one pass, with the constants as weights", _KINDS, _rewrite
)

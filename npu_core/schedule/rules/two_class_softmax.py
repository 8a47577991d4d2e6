"""SOFTMAX over two classes, as the logistic function of their difference.

Vela's softmax is about thirty passes, most of them over 32-bit copies of the tensor. This is one pass and a table. The
result depends only on the difference, so all 511 cases are compared.

    x [..., 2] ─ SOFTMAX ─ y          x ─ CONV_2D (a − b, b − a) ─ LOGISTIC ─ y

A difference has nine bits. If the function is not yet flat where eight end, only the negative one of each pair is kept,
and the same convolution once more gives ½ + p − q and ½ + q − p.
"""

from dataclasses import replace
from itertools import product

import numpy as np

from npu_core.graph import Array, Operator, Quantisation
from npu_core.graph.operators import is_feature_map
from npu_core.schedule.layout import BRICK_DEPTH
from npu_core.schedule.rewriter.convolution import Convolution
from npu_core.schedule.rewriter.emit import Replacement, divisors
from npu_core.schedule.rewriter.rule import Edit, LocalRule, Refusal, RewriteContext, require
from npu_core.schedule.rewriter.tables import evaluate, every_value

_NUDGES = (0.0, 1e-5, -1e-5, 1e-4, -1e-4)
"""The softmax kernel's fixed-point exponential is slightly off, which a slightly different scale can imitate."""
_LONGEST_ROW = 64


def _rewrite(context: RewriteContext, operator: Operator) -> Edit:
    x, y = operator.inputs[0], operator.output
    require(x.shape[-1:] == (2,), "it has not two classes")
    require(is_feature_map(x) and is_feature_map(y) and x.dtype == y.dtype and x.dtype.itemsize == 1, "it is not 8-bit")
    values = every_value(x)
    require(y.q == Quantisation.of(1 / 256, values[0]) and operator.options.beta > 0, "its scales are unusual")
    cases = np.stack([values, np.full_like(values, values[0])], axis=1)
    cases = np.concatenate([cases, cases[:, ::-1]])
    wanted = evaluate([operator], x, cases)
    for wide, nudge in product((False, True), _NUDGES):
        scale = float(np.float32(x.q.scale * operator.options.beta * (1 + nudge)))
        agrees = _table_agrees(cases, scale, wide, wanted - values[0])
        if agrees and np.array_equal(evaluate(_logistic(operator, scale, wide, 1).operators, x, cases), wanted):
            out = _logistic(operator, scale, wide, divisors(x.size // 2, BRICK_DEPTH)[-1])
            return out.edit(out.operators[-1].output, f"{x.size // 2:,} pairs through a table")
    raise Refusal("the logistic function differs for some pair")


def _logistic(operator: Operator, scale: float, wide: bool, pairs: int) -> Replacement:
    x, y, out = operator.inputs[0], operator.output, Replacement(operator)
    pixels = x.size // 2 // pairs
    width = divisors(pixels, _LONGEST_ROW)[-1]
    image = out.reshape(x, (1, pixels // width, width, 2 * pairs))
    subtract = Convolution.unscaled(np.kron(np.eye(pairs), [[1, -1], [-1, 1]])[:, None, None, :], x)
    scaled = replace(subtract, quantisation=Quantisation.of(scale / x.q.scale, subtract.quantisation.zero_point))
    difference = scaled.emit(out, image, Quantisation.of(scale, every_value(x)[255 if wide else 128]))
    odds = out.add("LOGISTIC", [difference], out.tensor(difference, q=y.q))
    if wide:
        replace(subtract, bias=subtract.bias + 128).emit(out, odds, y.q)
    return out


def _table_agrees(cases: Array, scale: float, wide: bool, wanted: Array) -> bool:
    """Whether Vela's table, filled in double precision, equals the reference's, filled in single."""
    differences = np.clip(cases - cases[:, ::-1], *((-255, 0) if wide else (-128, 127)))
    odds = np.round(256 / (1 + np.exp(-np.clip(differences * scale, -50, 50))))
    return np.array_equal(np.minimum(128 + odds - odds[:, ::-1] if wide else odds, 255), wanted)


RULE = LocalRule("two_class_softmax", "A softmax over two classes is one pass and a table", {"SOFTMAX"}, _rewrite)

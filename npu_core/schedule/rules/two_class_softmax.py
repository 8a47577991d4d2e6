"""SOFTMAX over two classes, as the logistic function of their difference.

Vela's softmax is about thirty passes, most of them over 32-bit copies of the tensor. This is one pass and a table. The
result depends only on the difference, so all 511 cases are compared.

    x [..., 2] ─ SOFTMAX ─ y          x ─ CONV_2D (a − b, b − a) ─ LOGISTIC ─ y
"""

import numpy as np

from npu_core.graph import Array, Operator, Quantisation
from npu_core.schedule.layout import BRICK_DEPTH
from npu_core.schedule.rules.convolution import Convolution
from npu_core.schedule.rules.emit import Emitter, divisors, is_quantised
from npu_core.schedule.rules.rule import Edit, LocalRule, Refusal, Scene, require
from npu_core.schedule.rules.tables import evaluate, every_value

_NUDGES = (0.0, 1e-5, -1e-5, 1e-4, -1e-4)
"""The softmax kernel's fixed-point exponential is slightly off, which a slightly different scale can imitate."""
_LONGEST_ROW = 64


def _rewrite(scene: Scene, operator: Operator) -> Edit:
    x, y = operator.inputs[0], operator.output
    require(x.shape[-1:] == (2,), "it has not two classes")
    require(is_quantised(x) and is_quantised(y) and x.dtype == y.dtype and x.dtype.itemsize == 1, "it is not 8-bit")
    values = every_value(x)
    require(y.q == Quantisation.of(1 / 256, values[0]) and operator.options.beta > 0, "its scales are unusual")
    cases = np.stack([values, np.full_like(values, values[0])], axis=1)
    cases = np.concatenate([cases, cases[:, ::-1]])
    wanted = evaluate([operator], x, cases)
    for nudge in _NUDGES:
        scale = float(np.float32(x.q.scale * operator.options.beta * (1 + nudge)))
        proof = _logistic(operator, scale, 1)
        if np.array_equal(evaluate(proof.operators, x, cases), wanted) and _table_agrees(
            cases, scale, wanted - values[0]
        ):
            out = _logistic(operator, scale, divisors(x.size // 2, BRICK_DEPTH)[-1])
            return out.edit(out.operators[-1].output, f"{x.size // 2:,} pairs through a table")
    raise Refusal("the logistic function differs for some pair")


def _logistic(operator: Operator, scale: float, pairs: int) -> Emitter:
    x, out = operator.inputs[0], Emitter(operator)
    pixels = x.size // 2 // pairs
    width = divisors(pixels, _LONGEST_ROW)[-1]
    image = out.reshape(x, (1, pixels // width, width, 2 * pairs), Quantisation.of(scale, x.q.zero_point))
    weights = np.kron(np.eye(pairs), [[1, -1], [-1, 1]])[:, None, None, :]
    centred = Quantisation.of(scale, every_value(x)[128])
    difference = Convolution.unscaled(weights, x).emit(out, image, centred)
    out.add("LOGISTIC", [difference], out.tensor(difference, quantisation=operator.output.q))
    return out


def _table_agrees(cases: Array, scale: float, wanted: Array) -> bool:
    """Vela fills its table in double precision, the reference in single."""
    differences = np.clip(np.clip(cases - cases[:, ::-1], -128, 127) * scale, -50, 50)
    return np.array_equal(np.minimum(np.round(256 / (1 + np.exp(-differences))), 255), wanted)


RULE = LocalRule("two_class_softmax", "A softmax over two classes is one pass and a table", {"SOFTMAX"}, _rewrite)

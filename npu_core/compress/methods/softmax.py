"""A classifier's last SOFTMAX in 8-bit steps, for when flash is short.

Vela's exact softmax takes about thirty commands and a 1 KiB table, which is a tenth of a small compressed model. This
form keeps the order of the classes; each probability is within 0.04 of its exact value.

    x ─ SOFTMAX ─ y          x ─ SUB (max) ─ EXP ─┬─────────────────── MUL ─ MUL ─ y
                                                  └─ sum ─ RSQRT ───────┴─────┘
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from npu_core.graph import Graph, Operator, Quantisation, Tensor
from npu_core.graph.options import PADDINGS, make_options

_CLASSES = range(3, 17)  # two classes have an exact short form; with more than 16, the sum is too coarse


def shorten_softmax(graph: Graph) -> bool:
    """Rewrites `graph` in place, if its only output is such a softmax."""
    operator = graph.producers().get(graph.outputs[0]) if len(graph.outputs) == 1 else None
    if operator is None or operator.kind != "SOFTMAX" or operator.options.beta != 1:
        return False
    x, y = operator.inputs[0], operator.output
    if not (x.dtype == y.dtype == np.int8 and x.shape == (1, x.size) and x.size in _CLASSES):
        return False
    steps: list[Operator] = []

    def add(kind: str, inputs: Sequence[Tensor], shape: Sequence[int], q: Quantisation, options: Any = None) -> Tensor:
        steps.append(
            Operator(kind, list(inputs), [y.derive(f"short{len(steps)}", shape=shape, quantisation=q)], options)
        )
        return steps[-1].output

    def constant(values: Any, dtype: type, q: Quantisation | None = None) -> Tensor:
        return y.derive(f"operand{len(steps)}", data=np.asarray(values, dtype), quantisation=q)

    def reshape(source: Tensor, shape: Sequence[int]) -> Tensor:
        return add("RESHAPE", [source, constant(shape, np.int32)], shape, source.q)

    unit, classes = Quantisation.of(1 / 255, -128), x.size
    window = make_options(
        "Pool2D", strideH=1, strideW=1, filterHeight=1, filterWidth=classes, padding=PADDINGS["VALID"]
    )
    best = reshape(add("MAX_POOL_2D", [reshape(x, (1, 1, classes, 1))], (1, 1, 1, 1), x.q, window), (1, 1))
    margins = add("SUB", [x, best], x.shape, Quantisation.of(x.q.scale, 127), make_options("Sub"))
    powers = add("EXP", [margins], x.shape, unit)
    ones = [
        constant(np.ones(x.shape), np.int8, Quantisation.of(1)),
        constant([0], np.int32, Quantisation.of(unit.scale)),
    ]
    # A sum of exactly one must be a whole number of steps, so that a certain answer stays certain.
    sum_unit = Quantisation.of(1 / (255 // classes), -128)
    total = add("FULLY_CONNECTED", [powers, *ones], (1, 1), sum_unit, make_options("FullyConnected"))
    root = add("RSQRT", [total], (1, 1), unit)
    half = add("MUL", [powers, root], x.shape, unit, make_options("Mul"))
    graph.replace([operator], [*steps, Operator("MUL", [half, root], [y], make_options("Mul"))])
    return True

"""Operators that are swapped for a cheaper neighbour, one for one.

    x ─ RESIZE_BILINEAR ─ y          x ─ RESIZE_NEAREST_NEIGHBOR ─ y
    x ─ PRELU ─ y                    x ─ LEAKY_RELU ─ y

The NPU takes several passes for each on the left. Fine-tuning makes up for some of the difference.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from npu_core.compress.float_model.network import FloatModel
from npu_core.compress.parameters import Method
from npu_core.graph import Operator
from npu_core.graph.options import make_options
from npu_core.support.integers import ceil_div

_PRELU_PARTS = 4


@dataclass(frozen=True)
class NearestResize:
    """Makes the bilinear resize at this position take the nearest pixel."""

    position: int
    method = Method.NEAREST_RESIZE

    def apply(self, network: FloatModel, _: object) -> None:
        operator = network.graph.operators[self.position]
        same = {name: getattr(operator.options, name) for name in ("alignCorners", "halfPixelCenters")}
        operator.kind, operator.options = "RESIZE_NEAREST_NEIGHBOR", make_options("ResizeNearestNeighbor", **same)
        operator.version, operator.stored = 3, None
        network.rebuild()


@dataclass(frozen=True)
class PreluAsLeakyRelu:
    """Gives each PRELU at these positions one slope, the mean of its channels'."""

    positions: tuple[int, ...]
    method = Method.LEAKY_RELU

    def apply(self, network: FloatModel, _: object) -> None:
        for operator in (network.graph.operators[position] for position in self.positions):
            options = make_options("LeakyRelu", alpha=float(operator.inputs[1].dequantise().mean()))
            vars(operator).update(vars(Operator("LEAKY_RELU", operator.inputs[:1], operator.outputs, options, 2)))
        network.rebuild()


def possible_nearest_resizes(network: FloatModel) -> list[NearestResize]:
    return [
        NearestResize(position)
        for position, operator in enumerate(network.graph.operators)
        if operator.kind == "RESIZE_BILINEAR" and network.computes(operator.output)
    ]


def possible_leaky_relus(network: FloatModel) -> list[PreluAsLeakyRelu]:
    """Ever larger sets of PRELUs, starting with those whose slopes differ least."""
    spreads = {
        position: operator.inputs[1].dequantise().std()
        for position, operator in enumerate(network.graph.operators)
        if operator.kind == "PRELU" and operator.inputs[1].is_constant and network.computes(operator.output)
    }
    order = sorted(spreads, key=spreads.__getitem__)
    counts = np.unique([ceil_div(len(order) * part, _PRELU_PARTS) for part in range(1, _PRELU_PARTS + 1)])
    return [PreluAsLeakyRelu(tuple(order[:count])) for count in counts if count]

"""SiLU as a scaled GELU, which the NPU reads from a table while it writes the convolution's result.

    x ─┬─ LOGISTIC ─ MUL ─ y          x / k ─ GELU ─ y / k
       └──────────────┘

SiLU(x) is within 0.04 of k · GELU(x / k). Only scales change: a region of tensors is divided by k, the layers that
write into it are divided too, and those that read from it are multiplied.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from npu_core.compress.float_model.layer import FloatLayer
from npu_core.compress.float_model.network import FloatModel
from npu_core.compress.parameters import Method
from npu_core.compress.train.kfac import Fishers
from npu_core.graph import Graph, Operator, Quantisation, Tensor
from npu_core.graph.operators import MOVES, RESHAPES, RESIZES, activation_bounds, is_feature_map, operands_of
from npu_core.graph.options import make_options

SCALE = 1.73
"""The k of the formula."""
#: Operators for which f(x / k) = f(x) / k, if all that they read is divided.
_HOMOGENEOUS = {
    *(MOVES | RESHAPES | RESIZES),
    *("ADD", "SUB", "MAXIMUM", "MINIMUM", "MEAN", "SUM", "MAX_POOL_2D", "AVERAGE_POOL_2D"),
    *("QUANTIZE", "RELU", "LEAKY_RELU"),
}


@dataclass(frozen=True)
class SiluAsGelu:
    """Replaces every SiLU whose surroundings can be rescaled."""

    method = Method.GELU

    def apply(self, network: FloatModel, fishers: Fishers) -> Fishers:
        gates = _silu_gates(network.graph)
        divided = _region(network, gates)
        for tensor in divided:
            tensor.quantisation = Quantisation.of(tensor.q.scale / SCALE, tensor.q.zero_point)
        rescaled = dict(fishers)
        for layer in network.layers:
            operands = operands_of(layer.operators[0])
            inputs, outputs = (1 / SCALE if t in divided else 1.0 for t in (operands.source, operands.output))
            if (inputs, outputs) != (1, 1):
                layer.rescale(inputs, outputs)
                if layer in fishers:
                    rescaled[layer] = fishers[layer].rescaled(inputs, outputs)
        for product, gate in gates.items():
            if product.output in divided:
                vars(product).update(vars(Operator("GELU", gate.inputs, product.outputs, make_options("Gelu"), 2)))
                network.graph.operators.remove(gate)
        network.rebuild()
        return rescaled


def possible_gelus(network: FloatModel) -> list[SiluAsGelu]:
    return [SiluAsGelu()] if _region(network, _silu_gates(network.graph)) else []


def _silu_gates(graph: Graph) -> dict[Operator, Operator]:
    """The MUL of each 8-bit SiLU, with its LOGISTIC."""
    readers, found = graph.consumers(), {}
    for gate in graph.operators:
        if gate.kind == "LOGISTIC" and len(readers[gate.output]) == 1 and gate.output not in graph.outputs:
            (product,), x = readers[gate.output], gate.inputs[0]
            is_silu = product.kind == "MUL" and x in product.inputs and activation_bounds(product)[0] == -np.inf
            if is_silu and x.dtype == product.output.dtype == np.int8:
                found[product] = gate
    return found


def _region(network: FloatModel, gates: Mapping[Operator, Operator]) -> set[Tensor]:
    """The tensors to divide: each set that must keep one unit, if it holds a SiLU and nothing depends on that unit."""
    if not gates:
        return set()
    graph = network.graph
    layers = {operator: layer for layer in network.layers for operator in layer.operators}
    producers = graph.producers()
    links: list[tuple[Tensor, Tensor]] = []
    fixed = {*graph.inputs, *graph.outputs, *network.sources, *network.outputs}
    for operator in graph.operators:
        if operator in gates.values():
            continue
        if operator in layers:
            links += _links_between_uses(layers[operator], operator)
            fixed.update(operator.outputs * _has_bounded_activation(operator))
        elif carried := [gates[operator].inputs[0]] if operator in gates else _carried(operator, producers):
            links += [(one, other) for one in carried for other in operator.outputs]
            fixed.update(set(operator.activations) - set(carried))
        else:
            fixed.update(operator.inputs + operator.outputs)
    tensors = graph.tensors()
    places = {tensor: place for place, tensor in enumerate(tensors)}
    pairs = np.array([[places[tensor] for tensor in link] for link in links]).T
    _, groups = connected_components(coo_array((np.ones(len(links)), tuple(pairs)), (len(tensors),) * 2))
    barred = {
        group for tensor, group in zip(tensors, groups, strict=True) if tensor in fixed or not is_feature_map(tensor)
    }
    wanted = {groups[places[product.output]] for product in gates} - barred
    return {tensor for tensor, group in zip(tensors, groups, strict=True) if group in wanted}


def _links_between_uses(layer: FloatLayer, operator: Operator) -> list[tuple[Tensor, Tensor]]:
    """Operators that share weights need the same units."""
    first, this = operands_of(layer.operators[0]), operands_of(operator)
    return [(first.source, this.source), (first.output, this.output)]


def _has_bounded_activation(operator: Operator) -> bool:
    return bool(activation_bounds(operator)[1] < np.inf)


def _carried(operator: Operator, producers: Mapping[Tensor, Operator]) -> list[Tensor]:
    """The inputs whose unit the operator's result has; none if it would change with their unit."""
    if _has_bounded_activation(operator) or any(t.is_constant and t.quantisation for t in operator.inputs):
        return []
    if operator.kind == "MUL":  # a squeeze-and-excitation gate has no unit
        gated = [t for t in operator.inputs if t not in producers or producers[t].kind != "LOGISTIC"]
        return gated if len(gated) == 1 else []
    return operator.activations if operator.kind in _HOMOGENEOUS else []

"""Chooses the operators that get 16 bits: those that remove the most noise for their cycles.

A site's noise goes only when all its members are wide, and a site whose members differ pays for a conversion. For any
price of noise in cycles, the choice with the least total is a minimum cut. Raising the price traces the Pareto
frontier.
"""

from collections import Counter
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass

import numpy as np

from npu_core.graph import Graph, Operator, Tensor, write_model
from npu_core.graph.operators import WEIGHTED, operands_of
from npu_core.quantise.lower import Lowered, Wide
from npu_core.quantise.sensitivity import Site
from npu_core.support.process import ChildError
from npu_core.target import resolve_target
from npu_core.vela import Compiler, VelaOptions

#: Cycles are priced on one system whatever the target, so that a quantised model serves every target.
REFERENCE_TARGET = "ethos-u55-128"
_CONVERSION_CYCLES_PER_VALUE, _CONVERSION_START_CYCLES = 1.0, 100.0
_PRICES_PER_DECADE = 8
_CAPACITY = 2**29  # the solver works in 32-bit integers


@dataclass(frozen=True)
class Cycles:
    """Vela's estimate for an integer model on the reference target."""

    total: int
    layers: Counter[Operator]
    """For the integer form of each float operator."""
    on_cpu: set[Operator]


def estimate_cycles(lowered: Lowered) -> Cycles:
    try:
        build = Compiler(resolve_target(REFERENCE_TARGET)).compile(write_model(lowered.model), VelaOptions())
    except ChildError:  # the compile stage may yet find a way round, or name the operator
        return _rough_cycles(lowered)
    cycles = Cycles(build.cycles, Counter(), set())
    for step in build.steps:
        operator = None if step.operator_index is None else lowered.model.graph.operators[step.operator_index]
        if operator in lowered.origins:
            cycles.layers[lowered.origins[operator]] += step.cycles
            cycles.on_cpu.update([lowered.origins[operator]] if step.on_cpu else [])
    return cycles


def _rough_cycles(lowered: Lowered) -> Cycles:
    """A cycle for each byte that an operator writes, and for each full use of the multipliers."""
    layers, multipliers = Counter[Operator](), resolve_target(REFERENCE_TARGET).npu.macs
    for operator, origin in lowered.origins.items():
        macs = operands_of(operator).macs * operator.output.dtype.itemsize if operator.kind in WEIGHTED else 0
        layers[origin] += sum(t.nbytes for t in operator.outputs) + macs // multipliers
    return Cycles(layers.total(), layers, set())


def pareto_frontier(
    graph: Graph, noise: Mapping[Site, float], extra_cycles: Mapping[Operator, float], wide_edges: Set[Tensor]
) -> list[Wide]:
    """Ever wider choices. Only the operators in `extra_cycles` may be wide, and of the edges just `wide_edges` are."""
    loudest = max(noise.values(), default=0.0)
    if not loudest > 0:
        return []
    total = sum(extra_cycles.values()) + sum(map(_conversion_cycles, noise))
    prices = total / loudest * np.logspace(-4, 6, 10 * _PRICES_PER_DECADE + 1)
    # Vela folds padding into the window that reads it, but not across a conversion.
    readers = graph.consumers()
    pairs = [(op, readers[op.output][0]) for op in extra_cycles if op.kind == "PAD" and len(readers[op.output]) == 1]
    choices = (_minimum_cut(noise, extra_cycles, wide_edges, pairs, price, total) for price in prices)
    return [choice for choice in dict.fromkeys(choices) if choice]


def _conversion_cycles(site: Site) -> float:
    return 0 if site.tensor.is_constant else _CONVERSION_START_CYCLES + _CONVERSION_CYCLES_PER_VALUE * site.tensor.size


def _minimum_cut(
    noise: Mapping[Site, float],
    extra_cycles: Mapping[Operator, float],
    wide_edges: Set[Tensor],
    alike: Sequence[tuple[Operator, Operator]],
    price: float,
    total_cycles: float,
) -> frozenset[Operator | Tensor]:
    """Nodes on the source's side are wide. A site has one node for "all members are wide", and one for "any is"."""
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import breadth_first_order, maximum_flow

    source, sink = 0, 1
    nodes: dict[Operator | Tensor, int] = {operator: 2 + index for index, operator in enumerate(extra_cycles)}
    count = 2 + len(nodes)
    nodes.update(dict.fromkeys(wide_edges, source))
    arcs = [(nodes[operator], sink, cycles) for operator, cycles in extra_cycles.items()]
    for pair in alike:
        first, second = (nodes.get(operator, sink) for operator in pair)
        arcs += [(first, second, np.inf), (second, first, np.inf)]
    for site, amount in noise.items():
        every, some, count = count, count + 1, count + 2
        conversion = _conversion_cycles(site)
        arcs += [(source, every, price * amount + conversion), (some, sink, conversion)]
        for node in dict.fromkeys(nodes.get(member, sink) for member in site.members):
            arcs += [(every, node, np.inf), (node, some, np.inf)]
    tails, heads, weights = map(np.array, zip(*arcs, strict=True))
    # No arc is worth more than widening everything, and the arcs that leave the source must not overflow together.
    unit = 2 * total_cycles * max(len(noise), 1) / _CAPACITY
    capacities = np.where(np.isinf(weights), _CAPACITY, np.ceil(np.minimum(weights, 2 * total_cycles) / unit))
    network = csr_array((capacities.astype(np.int32), (tails, heads)), (count, count))
    residual = network - maximum_flow(network, source, sink).flow
    reached = set(breadth_first_order(residual > 0, source, return_predecessors=False))
    return frozenset(member for member, node in nodes.items() if node in reached)

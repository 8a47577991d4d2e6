"""What each node costs when it runs whole, read from one compilation with ample memory."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from npu_core.graph import Graph, Operator, Tensor
from npu_core.graph.operators import CONVOLUTIONS
from npu_core.hardware.rates import LANES, SCALE_BYTES, WEIGHT_LOAD_CYCLES, bytes_per_cycle, kernel_steps, output_work
from npu_core.schedule.layout import Layout, plan_layouts
from npu_core.schedule.tiling.execution_order import ExecutionOrder
from npu_core.schedule.tiling.parameters import TilingParameters
from npu_core.support.integers import ceil_div
from npu_core.target import Target
from npu_core.vela import Build
from npu_core.vela.build import ScheduledOperation


@dataclass(frozen=True)
class NodeCost:
    """What one node costs when it runs whole."""

    cycles: int
    """Its cycles if its weights are in SRAM already."""
    measured_cycles: int
    """Its cycles in the compilation, with any wait for weights."""
    weight_bytes: int
    scratch_bytes: int
    """The tensors inside an operator that Vela lowers to several steps, such as a softmax."""
    steps: int
    pass_cycles: int
    """One pass of the weights through the MAC array, however few pixels it serves."""


@dataclass(frozen=True)
class GraphCosts:
    """All that the fast model needs to know of a graph and a target."""

    nodes: tuple[NodeCost, ...]
    unpadded: frozenset[Tensor]
    """The tensors that are NHWC already."""
    cycles_per_weight_byte: float
    """The time to fetch a byte of weights; zero where the constants are in SRAM."""
    cycles_per_copied_byte: float
    block_pixels: int
    """About how many output pixels one pass over the weights serves."""
    parameters: TilingParameters


def cpu_operators(graph: Graph, profile: Build) -> set[Operator]:
    indices = {step.operator_index for step in profile.steps if step.on_cpu}
    return {operator for index, operator in enumerate(graph.operators) if index in indices or not operator.outputs}


def costs_of(flow: ExecutionOrder, profile: Build, target: Target, parameters: TilingParameters) -> GraphCosts:
    steps: defaultdict[Operator, list[ScheduledOperation]] = defaultdict(list)
    for step in profile.steps:
        if step.operator_index is not None:
            steps[flow.graph.operators[step.operator_index]].append(step)
    nodes = tuple(_node_cost(node.operator, steps[node.operator], profile) for node in flow.nodes)
    system, npu = target.system, target.npu
    fetch = 0 if system.constants == "Sram" else 1 / bytes_per_cycle(target, system.constants)
    copy = max(2 / bytes_per_cycle(target, system.arena), output_work("maximum") / npu.macs)
    placements = plan_layouts(flow.graph, npu.family, cpu_operators(flow.graph, profile))
    unpadded = frozenset(tensor for tensor, placement in placements.items() if placement.layout == Layout.NHWC)
    return GraphCosts(nodes, unpadded, fetch, copy, max(npu.macs // npu.cores // 2, 48), parameters)


def _node_cost(operator: Operator, steps: Sequence[ScheduledOperation], profile: Build) -> NodeCost:
    busy = [step for step in steps if step.cycles]
    scratch = 0
    if len(busy) > 1 and not any(step.cascade for step in busy):
        first, last = busy[0].time, busy[-1].time + 1
        inside = {
            (a.address, a.first_time, a.last_time, a.size_bytes)
            for a in profile.allocations
            if first <= a.first_time and a.last_time <= last and not a.is_weight_buffer
            if a.last_time > a.first_time + 1
        }
        scratch = max(sum(size for _, start, end, size in inside if start <= step.time <= end) for step in busy)
    weights = sum(step.weight_bytes + step.scale_bytes for step in busy)
    weights += SCALE_BYTES * operator.output.shape[-1] if weights else 0
    cycles = sum(step.unstalled_cycles for step in busy)
    return NodeCost(
        cycles, sum(step.cycles for step in busy), weights, scratch, len(busy), min(_pass_cycles(operator), cycles)
    )


def _pass_cycles(operator: Operator) -> int:
    """The cycles to decode all of a convolution's weights once."""
    if operator.kind not in CONVOLUTIONS:
        return 0
    _, height, width, depth = operator.inputs[1].shape
    loads = kernel_steps(height, width, depth if operator.kind == "CONV_2D" else None)
    return WEIGHT_LOAD_CYCLES * loads * ceil_div(operator.output.shape[-1], LANES)

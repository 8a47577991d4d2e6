"""What each node costs when it runs whole, read from one compilation with ample memory."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil

from npu_core.graph import Graph, Operator, Tensor
from npu_core.schedule.layout import Layout, plan_layouts
from npu_core.schedule.tiling.execution_order import Flow
from npu_core.schedule.tiling.nodes import CONVOLUTIONS
from npu_core.target import Target
from npu_core.vela import Build
from npu_core.vela.build import ScheduledOperation

_WEIGHT_BUFFER_PREFIX = "WB_"
_WEIGHT_LOAD_CYCLES = 32
_SCALE_BYTES = 10  # each channel's bias and scale travel with its weights


@dataclass(frozen=True)
class NodeCost:
    cycles: int
    """With its weights at hand."""
    weight_bytes: int
    scratch_bytes: int
    """The tensors inside an operator that Vela lowers to several steps, such as a softmax."""
    steps: int
    pass_cycles: int
    """One pass of the weights through the MAC array, however few pixels it serves."""


@dataclass(frozen=True)
class Costs:
    nodes: tuple[NodeCost, ...]
    unpadded: frozenset[Tensor]
    """The tensors that are NHWC already."""
    cycles_per_weight_byte: float
    """To fetch it; zero where the constants are in SRAM."""
    cycles_per_copied_byte: float
    block_pixels: int
    """About how many output pixels one pass over the weights serves."""


def cpu_operators(graph: Graph, profile: Build) -> set[Operator]:
    indices = {step.operator_index for step in profile.steps if step.kind == "Passthrough"}
    return {operator for index, operator in enumerate(graph.operators) if index in indices or not operator.outputs}


def costs_of(flow: Flow, profile: Build, target: Target) -> Costs:
    steps: defaultdict[Operator, list[ScheduledOperation]] = defaultdict(list)
    for step in profile.steps:
        if step.operator_index is not None:
            steps[flow.graph.operators[step.operator_index]].append(step)
    nodes = tuple(_node_cost(node.operator, steps[node.operator], profile) for node in flow.nodes)
    system, npu = target.system, target.npu
    fetch = 0 if system.constants == "Sram" else 1 / (npu.axi_bytes * system.timing(system.constants).clock_scale)
    copy = max(2 / (npu.axi_bytes * system.timing(system.arena).clock_scale), 32 / npu.macs)
    placements = plan_layouts(flow.graph, npu.family, cpu_operators(flow.graph, profile))
    unpadded = frozenset(tensor for tensor, placement in placements.items() if placement.layout == Layout.NHWC)
    return Costs(nodes, unpadded, fetch, copy, max(npu.macs // npu.cores // 2, 48))


def _node_cost(operator: Operator, steps: Sequence[ScheduledOperation], profile: Build) -> NodeCost:
    busy = [step for step in steps if step.cycles]
    scratch = 0
    if len(busy) > 1 and not any(step.cascade for step in busy):
        first, last = busy[0].time, busy[-1].time + 1
        inside = {
            (a.address, a.first_time, a.last_time, a.size_bytes)
            for a in profile.allocations
            if first <= a.first_time and a.last_time <= last and not a.name.startswith(_WEIGHT_BUFFER_PREFIX)
            if a.last_time > a.first_time + 1
        }
        scratch = max(sum(size for _, start, end, size in inside if start <= step.time <= end) for step in busy)
    weights = sum(step.weight_bytes + step.scale_bytes for step in busy)
    weights += _SCALE_BYTES * operator.output.shape[-1] if weights else 0
    cycles = sum(step.unstalled_cycles for step in busy)
    return NodeCost(cycles, weights, scratch, len(busy), min(_pass_cycles(operator), cycles))


def _pass_cycles(operator: Operator) -> int:
    """A load of weights serves 8 outputs, and either 32 inputs at one tap or 8 inputs at each of 4 taps."""
    if operator.kind not in CONVOLUTIONS:
        return 0
    _, height, width, depth = operator.inputs[1].shape
    taps, depth = height * width, depth if operator.kind == "CONV_2D" else 1
    loads = min(taps * ceil(depth / 32), ceil(taps / 4) * ceil(depth / 8))
    return _WEIGHT_LOAD_CYCLES * loads * ceil(operator.output.shape[-1] / 8)

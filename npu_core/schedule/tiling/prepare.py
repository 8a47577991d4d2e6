"""Changes to a graph that gain nothing alone, but let a tiling gain more."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import reduce
from itertools import pairwise
from operator import or_

from npu_core.graph import Model, Operator, Tensor
from npu_core.graph.operators import NPU_UNARY
from npu_core.schedule.layout import BRICK_DEPTH
from npu_core.schedule.slices import extents, is_plain
from npu_core.schedule.tiling.emit import apply_plan
from npu_core.schedule.tiling.execution_order import ExecutionOrder
from npu_core.schedule.tiling.nodes import CHANNELS, COMMUTATIVE, ROWS
from npu_core.schedule.tiling.parameters import DEFAULT_PARAMETERS, TilingParameters
from npu_core.schedule.tiling.plan import Plan, Segment, Tiling
from npu_core.support.integers import ceil_div


def order_operands(model: Model) -> Model:
    """Order operands for Vela, which computes the last one first, and cascades only into the first one.

    So the longer branch goes last, and nothing waits in memory for it; unless the shorter is part of it, as in a
    residual block. Operators keep their places in the list.
    """
    depths: dict[Tensor, int] = {}
    ancestors: dict[Tensor, int] = {}
    bits = {tensor: 1 << index for index, tensor in enumerate(model.graph.tensors())}
    operators = []
    for operator in model.graph.operators:
        inputs, ordered = operator.activations, operator
        depths |= dict.fromkeys(operator.outputs, 1 + max((depths.get(x, 0) for x in inputs), default=0))
        ancestors |= dict.fromkeys(operator.outputs, reduce(or_, (ancestors.get(x, 0) | bits[x] for x in inputs), 0))
        if operator.kind in COMMUTATIVE and len(inputs) == 2 and all(map(is_plain, inputs)):
            short, long = sorted(inputs, key=lambda x: depths.get(x, 0))
            residual = ancestors.get(long, 0) & bits[short] and long.shape == short.shape
            ordered = operator.like([long, short] if residual else [short, long], operator.outputs)
        operators.append(ordered)
    return replace(model, subgraphs=[replace(model.graph, operators=operators), *model.subgraphs[1:]])


def recompute_skips(
    model: Model, flow: ExecutionOrder, tensors: Collection[Tensor], parameters: TilingParameters = DEFAULT_PARAMETERS
) -> tuple[Model, int]:
    """Compute each of `tensors` again for its late readers, where what it is made from is smaller, and count them.

    x ─ CONV ─ skip ─ … ─ ADD          x ─ CONV ─ … ─ ADD
                └──────────┘           └── CONV ───────┘
    """
    producers = flow.graph.producers()
    replacements: dict[Operator, list[Operator]] = {}
    count = 0
    for tensor in sorted(tensors, key=lambda t: flow.writers.get(t, -1)):
        origins = _smaller_origins(flow, tensor, parameters)
        for group in _reader_groups(flow, tensor, parameters)[1:] if origins else ():
            count += 1
            nodes = [flow.nodes[position] for position in group]
            readers = [node.operator for node in nodes]
            wanted = [node.operator.inputs[read.slot] for node in nodes for read in node.reads if read.source is tensor]
            cone = _ancestry(wanted, producers, origins)
            clones, twins = _clone([op for op in flow.graph.operators if op in cone], f"again{count}")
            earliest = min(readers, key=flow.graph.operators.index)
            for reader in readers:
                *before, current = replacements.get(reader, [reader])
                changed = current.like([twins.get(x, x) if x in wanted else x for x in current.inputs], current.outputs)
                replacements[reader] = [*before, *(clones if reader is earliest else ()), changed]
    graph = replace(flow.graph, operators=[new for op in flow.graph.operators for new in replacements.get(op, [op])])
    graph.remove_dead_operators()
    return replace(model, subgraphs=[graph, *model.subgraphs[1:]]), count


def group_channels(
    model: Model, flow: ExecutionOrder, within: Collection[int], parameters: TilingParameters = DEFAULT_PARAMETERS
) -> tuple[Model, int]:
    """Run each wide convolution and the depthwise one after it a few channels at a time, and count the pairs."""
    segments = []
    for first in sorted(within):
        wide, last = flow.nodes[first], first + 1
        while last < len(flow.nodes) and flow.nodes[last].kind in NPU_UNARY:
            last += 1
        if wide.kind != "CONV_2D" or last not in within or flow.nodes[last].kind != "DEPTHWISE_CONV_2D":
            continue
        nodes = flow.nodes[first : last + 1]
        *plane, channels = extents(nodes[-1].output)
        chained = all(n.accesses and flow.readers[n.output] == [at + 1] for at, n in enumerate(nodes[:-1], first))
        expands = (
            channels
            == extents(wide.output)[CHANNELS]
            >= parameters.least_expansion * extents(wide.sources[0])[CHANNELS]
        )
        depth = ceil_div(channels, parameters.channel_groups * BRICK_DEPTH) * BRICK_DEPTH
        if chained and expands and nodes[-1].accesses and depth < channels:
            segments.append(Segment(first, last, (Tiling((*plane, depth)),)))
    return apply_plan(model, flow, Plan(tuple(segments))), len(segments)


def _reader_groups(flow: ExecutionOrder, tensor: Tensor, parameters: TilingParameters) -> list[list[int]]:
    """Readers that are too far apart, or too well separated, ever to share a tile."""
    readers = flow.readers[tensor]
    if readers[-1] == len(flow.nodes):
        return []
    groups = [[readers[0]]]
    for earlier, later in pairwise(readers):
        between = flow.nodes[earlier:later]
        if len(between) > parameters.longest_wait or any(
            not n.accesses or extents(n.output)[ROWS] == 1 for n in between
        ):
            groups.append([])
        groups[-1].append(later)
    return groups


def _smaller_origins(flow: ExecutionOrder, tensor: Tensor, parameters: TilingParameters) -> set[Tensor]:
    """The smallest set of tensors, a few nodes back, from which this one follows."""
    origins, best, least = {tensor}, set[Tensor](), parameters.recomputed_size_share * tensor.nbytes
    for _ in range(parameters.most_recomputed_nodes):
        latest = max(origins, key=lambda t: flow.writers.get(t, -1))
        if latest not in flow.writers or not flow.nodes[flow.writers[latest]].accesses:
            break
        origins = (origins - {latest}) | set(flow.nodes[flow.writers[latest]].sources)
        if (size := sum(origin.nbytes for origin in origins)) < parameters.recomputed_size_share * least or (
            size < least and not best
        ):
            best, least = origins, size
    return best


def _ancestry(tensors: Sequence[Tensor], producers: dict[Tensor, Operator], origins: set[Tensor]) -> set[Operator]:
    """The operators that make `tensors` from `origins`."""
    operators, pending = set[Operator](), list(tensors)
    while pending:
        tensor = pending.pop()
        if tensor in producers and tensor not in origins and producers[tensor] not in operators:
            operators.add(producers[tensor])
            pending += producers[tensor].activations
    return operators


def _clone(operators: Sequence[Operator], suffix: str) -> tuple[list[Operator], dict[Tensor, Tensor]]:
    twins = {tensor: tensor.derive(suffix) for operator in operators for tensor in operator.outputs}
    return [op.like([twins.get(x, x) for x in op.inputs], [twins[y] for y in op.outputs]) for op in operators], twins

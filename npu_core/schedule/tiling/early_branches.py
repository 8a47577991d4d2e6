"""Runs the side branches of a tensor before the main one, so that their small results wait and the tensor does not.

Vela computes a tensor when it is first needed, so an SSD holds every feature map until its heads are joined.

    x ─┬─ main ─ … ─ …               x ─┬─ main ─ (wait) ─ … ─ …
       └──────────────── head ─          └─ head ───┴───────────
"""

from npu_core.graph import Model, Tensor
from npu_core.schedule.slices import is_plain
from npu_core.schedule.tiling.execution_order import ExecutionOrder
from npu_core.schedule.tiling.output_order import waiting_for
from npu_core.schedule.tiling.parameters import TilingParameters

_GATES = 2  # of the main branch's first tensors, the smaller one waits, since waiting copies it


def hoist_branches(model: Model, flow: ExecutionOrder, parameters: TilingParameters) -> tuple[Model, int]:
    """The model with such branches computed early, and the number of tensors that are freed sooner."""
    count, followers = 0, _followers(flow)
    for tensor, readers in flow.readers.items():
        is_held = readers[-1] < len(flow.nodes) and readers[-1] - readers[0] > parameters.longest_wait
        if tensor.is_constant or not is_held:
            continue
        main, *sides = (_chain(flow, at) for at in sorted(readers, key=lambda at: -followers[at].bit_count()))
        if not (main and all(sides)):
            continue
        gate = min(main[:_GATES], key=lambda each: each.nbytes)
        results = [min(side, key=lambda each: each.nbytes) for side in sides]
        saves = sum(result.nbytes for result in results) <= parameters.hoisted_size_share * tensor.nbytes
        if saves and all(result.dtype == gate.dtype for result in results):
            model, count = waiting_for(model, gate, results), count + 1
    return model, count


def _chain(flow: ExecutionOrder, position: int) -> list[Tensor]:
    """The results from this node on, for as long as each follows from the one before it alone."""
    found = []
    while position < len(flow.nodes):
        node = flow.nodes[position]
        if len(node.sources) != 1 or len(node.operator.outputs) != 1 or not is_plain(node.output):
            break
        found.append(node.output)
        position, *others = flow.readers[node.output]
        if others:
            break
    return found


def _followers(flow: ExecutionOrder) -> list[int]:
    """For each node, the nodes that depend on it, as a set of bits."""
    found = [0] * (len(flow.nodes) + 1)
    for position in reversed(range(len(flow.nodes))):
        for output in flow.nodes[position].operator.outputs:
            for reader in flow.readers.get(output, ()):
                found[position] |= found[reader] | 1 << reader
    return found

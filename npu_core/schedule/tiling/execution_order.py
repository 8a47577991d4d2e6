"""A graph as Vela will run it: in its order, and without the slices and PADs that cost it nothing."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from npu_core.graph import Graph, Operator, Tensor
from npu_core.graph.operators import RESHAPES, SLICES
from npu_core.schedule.slices import boxes_of
from npu_core.schedule.tiling.nodes import Node, Read, describe, opaque

_ONLY_MOVE_DATA = RESHAPES | SLICES | {"CONCATENATION", "PAD", "TRANSPOSE"}
_View = tuple[Tensor, tuple[int, ...]]


@dataclass(frozen=True)
class ExecutionOrder:
    """A graph's nodes in the order in which Vela runs them, and which of them read and write each tensor."""

    graph: Graph
    nodes: tuple[Node, ...]
    readers: dict[Tensor, list[int]]
    """Positions in `nodes`, rising. The one after the last stands for whatever reads the outputs and state."""
    writers: dict[Tensor, int]


def execution_order_of(graph: Graph, on_cpu: Collection[Operator] = ()) -> ExecutionOrder:
    views: dict[Tensor, _View] = {}
    for operator in graph.operators:
        if operator not in on_cpu:
            for tensor, begin in boxes_of(operator):
                source, offsets = views.get(operator.activations[0], (operator.activations[0], (0, 0, 0)))
                views[tensor] = source, tuple(a + b for a, b in zip(offsets, begin, strict=True))

    def through_views(read: Read) -> Read:
        source, offsets = views.get(read.source, (read.source, read.offsets))
        return replace(read, source=source, offsets=offsets)

    producers, consumers, by_output = graph.producers(), graph.consumers(), {}
    for operator in graph.operators:
        node = opaque(operator) if operator in on_cpu else describe(operator, producers.get)
        by_output.update(dict.fromkeys(operator.outputs, replace(node, reads=tuple(map(through_views, node.reads)))))

    def behind(tensors: Iterable[Tensor]) -> list[Node]:
        return [by_output[tensor] for tensor in tensors if tensor in by_output]

    stored = [tensor for operator in graph.operators if not operator.outputs for tensor in operator.activations]
    outputs = [views[tensor][0] if tensor in views else tensor for tensor in (*stored, *graph.outputs)]
    nodes = tuple(_depth_first(behind(outputs), lambda node: behind(_demanded(node, producers, consumers))))
    readers: dict[Tensor, list[int]] = {}
    for position, sources in enumerate([*(node.sources for node in nodes), outputs]):
        for source in sources:
            readers.setdefault(source, []).append(position)
    writers = {tensor: position for position, node in enumerate(nodes) for tensor in node.operator.outputs}
    return ExecutionOrder(graph, nodes, readers, writers)


def _demanded(
    node: Node, producers: Mapping[Tensor, Operator], readers: Mapping[Tensor, list[Operator]]
) -> list[Tensor]:
    """A node's inputs, of which Vela computes the last first.

    The parts of a concatenation that are written in place go before all others, in their own order.
    """

    def in_place(part: Tensor) -> bool:
        return len(readers[part]) == 1 and part in producers and producers[part].kind not in _ONLY_MOVE_DATA

    parts = [x for x in node.operator.inputs if in_place(x)] if node.kind == "CONCATENATION" else []
    return [source for source in node.sources if source not in parts] + parts[::-1]


def _depth_first(roots: Sequence[Node], parents: Callable[[Node], Sequence[Node]]) -> Iterator[Node]:
    stack, seen = [(node, False) for node in roots], set()
    while stack:
        node, ready = stack.pop()
        if ready:
            yield node
        elif node not in seen:
            seen.add(node)
            stack += [(node, True), *((parent, False) for parent in parents(node))]

"""Parts of a model as models of their own, for finding the operator at which something goes wrong."""

from bisect import bisect_left
from collections.abc import Callable, Sequence

from npu_core.graph.model import Graph, Model, Operator, Tensor
from npu_core.graph.schema import OPAQUE
from npu_core.graph.write import write_model


def live_after(graph: Graph, count: int) -> list[Tensor]:
    """The results of the first `count` operators that the others, or the application, still need."""
    needed = {*graph.outputs, *(tensor for operator in graph.operators[count:] for tensor in operator.inputs)}
    return [t for operator in graph.operators[:count] for t in operator.outputs if t in needed and t.dtype != OPAQUE]


def part_of(model: Model, operators: Sequence[Operator], outputs: Sequence[Tensor]) -> Model:
    """Some operators of the first graph, with those of its inputs that they use. It shares the model's tensors."""
    used = {*outputs, *(tensor for operator in operators for tensor in operator.inputs)}
    inputs = [tensor for tensor in model.graph.inputs if tensor in used]
    return Model([Graph(inputs, list(outputs), list(operators)), *model.subgraphs[1:]])


def first_failing(model: Model, fails: Callable[[bytes], bool]) -> int:
    """The index of the operator with which a first part of the model starts to fail, given that the whole does."""
    graph = model.graph

    def part_fails(count: int) -> bool:
        part = part_of(model, graph.operators[:count], live_after(graph, count))
        return bool(part.graph.outputs and part.graph.inputs) and fails(write_model(part))

    return bisect_left(range(1, len(graph.operators)), True, key=part_fails)

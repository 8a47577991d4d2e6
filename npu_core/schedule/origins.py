"""Which of the user's layers each operator does the work of.

An operator's origin travels in the name of its output: the layer's name, then `@@` and anything. Vela keeps only the
names of the tensors that the CPU sees, so the others cost no flash, and a file needs nothing beside it to be traced.
"""

from collections import Counter
from collections.abc import Container, Sequence
from dataclasses import replace

from npu_core.graph import Graph, Model, Operator, layer_name
from npu_core.graph.builder import Emitter
from npu_core.vela import ScheduledOperation


def layer_names(graph: Graph) -> list[str]:
    """Each operator's layer. One whose output has no name, or shares it, is named after its kind and position."""
    uses = Counter(t.name for t in graph.tensors() if not t.is_constant and t.name == layer_name(t.name))
    return [
        f"{op.layer or op.label} #{index}" if op.outputs and (uses[op.output.name] > 1 or not op.layer) else op.layer
        for index, op in enumerate(graph.operators)
    ]


def with_distinct_names(model: Model) -> Model:
    """`model`, with its main graph's layers named as `layer_names` has them. The outputs keep their names."""
    names = layer_names(model.graph)
    if names == [operator.layer for operator in model.graph.operators]:
        return model
    model = model.copy()
    graph = model.graph
    for operator, name in zip(list(graph.operators), names, strict=True):
        if operator.layer != name and not operator.output.is_variable:
            _rename_layer(graph, operator, name)
    return model


def _rename_layer(graph: Graph, operator: Operator, name: str) -> None:
    """Charge `operator` to the layer `name`. A free RESHAPE then writes its output, if that is one of the graph's."""
    result = operator.output
    if result not in graph.outputs:
        result.name = name
        return
    inner, out = replace(result, name=name), Emitter(name)
    operator.outputs = [inner, *operator.outputs[1:]]
    graph.redirect(result, inner)
    out.add("RESHAPE", [inner, out.constant(result.shape)], result)
    graph.replace([operator], [operator, *out.operators])


def origins(graph: Graph, layers: Container[str]) -> list[str | None]:
    """For each operator of a rewritten graph, which of `layers` it works for, if any.

    One that is named after none, such as a copy of the model's input, works for its first reader or else its source.
    """
    named = zip(graph.operators, layer_names(graph), strict=True)
    found = {op: next((n for n in (name, op.layer) if n in layers), None) for op, name in named}
    readers, producers = graph.consumers(), graph.producers()
    for operator in reversed(graph.operators):
        after = (found[reader] for tensor in operator.outputs for reader in readers[tensor])
        found[operator] = found[operator] or next(filter(None, after), None)
    for operator in graph.operators:
        before = (found[producers[tensor]] for tensor in operator.inputs if tensor in producers)
        found[operator] = found[operator] or next(filter(None, before), None)
    return list(found.values())


def step_operators(graph: Graph, steps: Sequence[ScheduledOperation]) -> list[int | None]:
    """The position of the operator that each of Vela's steps comes from, if any.

    Vela loses track in some lowerings, such as that of ARG_MAX. Those steps lead up to one that writes a known output.
    """
    writers = {tensor.name: index for index, operator in enumerate(graph.operators) for tensor in operator.outputs}
    found: list[int | None] = []
    untracked = None
    for step in reversed(steps):
        untracked = writers.get(step.output, untracked) if step.operator_index is None else None
        found.append(untracked if step.operator_index is None else step.operator_index)
    return found[::-1]

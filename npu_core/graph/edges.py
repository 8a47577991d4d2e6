"""The float conversions at the edges of a quantised model."""

from npu_core.graph.model import Graph


def drop_float_edges(graph: Graph) -> int:
    """Make the integer tensors inside the conversions the graph's inputs and outputs; returns how many changed."""
    readers, producers = graph.consumers(), graph.producers()
    dropped = []
    for position, tensor in enumerate(graph.inputs):
        if (
            tensor.dtype.kind == "f"
            and [op.kind for op in readers[tensor]] == ["QUANTIZE"]
            and tensor not in graph.outputs
        ):
            dropped.append(readers[tensor][0])
            graph.inputs[position] = dropped[-1].output
    changed = len(dropped)
    for position, tensor in enumerate(graph.outputs):
        operator = producers.get(tensor)
        if operator and operator.kind == "DEQUANTIZE" and operator.inputs[0].quantisation and operator.activations:
            graph.outputs[position] = operator.inputs[0]
            changed += 1
            if not readers[tensor]:
                dropped.append(operator)
    graph.operators = [operator for operator in graph.operators if operator not in dropped]
    return changed

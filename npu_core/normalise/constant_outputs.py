"""Gives each constant output an operator that writes it, because Vela drops the data of one that has none.

constant (output)          constant ─ MAXIMUM with its own least value ─ output
"""

import numpy as np

from npu_core.graph import Graph, Operator, Tensor


def compute_constant_outputs(graph: Graph) -> int:
    """Returns the number of outputs that were constants."""
    producers, count = graph.producers(), 0
    for tensor in dict.fromkeys(graph.outputs):
        producer = producers.get(tensor)
        if tensor.is_constant and tensor.size:
            stored = tensor.derive("stored")
            graph.redirect(tensor, stored)
            tensor.data = None
            graph.operators.append(_identity(stored, tensor))
        elif (
            producer and producer.kind == "DEQUANTIZE" and not producer.activations and producer.inputs[0].quantisation
        ):
            stored = producer.inputs[0]
            producer.inputs = [stored.derive("copy", data=None)]
            graph.replace([producer], [_identity(stored, producer.inputs[0]), producer])
        else:
            continue
        count += 1
    return count


def _identity(constant: Tensor, result: Tensor) -> Operator:
    least = constant.derive("least", data=np.full((1,) * len(constant.shape), constant.values.min()))
    return Operator("LOGICAL_OR" if constant.dtype == bool else "MAXIMUM", [constant, least], [result])


def writes_a_constant(operator: Operator) -> bool:
    """Whether it is one of the operators that this pass adds, which folding must leave."""
    if operator.kind not in {"MAXIMUM", "LOGICAL_OR"} or operator.activations:
        return False
    values, least = (tensor.values for tensor in operator.inputs)
    return least.size == 1 and values.size > 0 and bool(least.item() == values.min())

"""Brings operands within what the kernels of TensorFlow Lite Micro take, where that changes no result."""

from collections.abc import Mapping

import numpy as np

from npu_core.graph import Graph, Operator, Tensor
from npu_core.graph.builder import Emitter
from npu_core.graph.operators import MOVES, REDUCTIONS, RESHAPES, is_feature_map, source_slot

_INDEXED = MOVES | REDUCTIONS | RESHAPES | {"ARG_MAX", "ARG_MIN", "GATHER_ND", "CUMSUM"}
_MOST_PARTS = 10


def narrow_indices(graph: Graph) -> int:
    """Store constant 64-bit indices, sizes and axes in 32 bits. Returns the number of operators that had some."""
    count = 0
    for operator in graph.operators:
        if operator.kind not in _INDEXED or operator.inputs[source_slot(operator)].dtype == np.int64:
            continue
        wide = [tensor for tensor in operator.inputs if tensor.dtype == np.int64]
        if wide and all(t.is_constant and np.array_equal(t.values, t.values.astype(np.int32)) for t in wide):
            narrow = {tensor: tensor.derive("int32", data=tensor.values.astype(np.int32)) for tensor in wide}
            operator.inputs = [narrow.get(tensor, tensor) for tensor in operator.inputs]
            count += 1
    return count


def narrow_concatenations(graph: Graph) -> int:
    """Rewrite each concatenation of over ten parts that is bound for the CPU. Returns their number.

    Parts that were all quantised alike are joined before they become floats. Any others are joined as a tree.
    """
    if not any(map(is_feature_map, graph.tensors())):
        return 0  # once a float model is quantised, the NPU takes them
    wide = [op for op in graph.operators if op.kind == "CONCATENATION" and len(op.inputs) > _MOST_PARTS]
    wide = [operator for operator in wide if operator.output.quantisation is None]
    for operator in wide:
        graph.replace([operator], _as_integers(operator, graph.producers()) or _as_tree(operator))
    if wide:
        graph.remove_dead_operators()
    return len(wide)


def _as_integers(operator: Operator, producers: Mapping[Tensor, Operator]) -> list[Operator]:
    sources = [producers.get(part) for part in operator.inputs]
    parts = [source.inputs[0] for source in sources if source and source.kind == "DEQUANTIZE"]
    alike = len(parts) == len(sources) and len({(part.dtype, part.quantisation) for part in parts}) == 1
    if not alike or not is_feature_map(parts[0]) or operator.options.fusedActivationFunction:
        return []
    out = Emitter(operator.output)
    out.add("DEQUANTIZE", [out.concatenate(parts, operator.options.axis)], operator.output)
    return out.operators


def _as_tree(operator: Operator) -> list[Operator]:
    out, parts = Emitter(operator.output), operator.inputs
    while len(parts) > _MOST_PARTS:
        groups = (parts[start : start + _MOST_PARTS] for start in range(0, len(parts), _MOST_PARTS))
        parts = [out.concatenate(group, operator.options.axis) for group in groups]
    return [*out.operators, operator.like(parts, operator.outputs)]

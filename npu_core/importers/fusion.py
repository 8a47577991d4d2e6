"""Tidies a lowered float graph: folds scales, offsets and activations into layers, and drops needless copies."""

from collections import Counter
from collections.abc import Hashable

import numpy as np

from npu_core.graph import Array, Graph, Operator, Tensor
from npu_core.graph.operators import WEIGHTED, operands_of
from npu_core.graph.options import ACTIVATIONS
from npu_core.importers.lowering.view import ROUNDING, Lowering

_FUSES_ACTIVATION = WEIGHTED | {"ADD", "SUB", "MUL"}


def fuse(graph: Graph, out: Lowering) -> None:
    graph.remove_dead_operators()
    _skip_copies(graph, out)
    _merge_equals(graph, out)
    _fold(graph, out)
    _skip_copies(graph, out)
    _share_weights(graph)


def _skip_copies(graph: Graph, out: Lowering) -> None:
    """Read through reshapes of reshapes, and through slices of one part of a concatenation."""
    producers = graph.producers()
    same: dict[Tensor, Tensor] = {}
    for operator in graph.operators:
        operator.inputs = [same.get(tensor, tensor) for tensor in operator.inputs]
        while operator.kind == "SLICE" and _slice_the_part(operator, producers.get(operator.inputs[0]), out):
            pass
        before = producers.get(operator.inputs[0])
        if operator.kind == "RESHAPE" and before and before.kind == "RESHAPE" and _same_values(before, out):
            operator.inputs[0] = before.inputs[0]
        source, result = operator.inputs[0], operator.output
        is_copy = operator.kind in ("RESHAPE", "SLICE") and source.shape == result.shape
        if is_copy and _same_values(operator, out) and result not in graph.outputs:
            same[result] = source
    graph.remove_dead_operators()


def _same_values(operator: Operator, out: Lowering) -> bool:
    return out.grids.get(operator.output) in (None, out.grids.get(operator.inputs[0]))


def _slice_the_part(operator: Operator, joined: Operator | None, out: Lowering) -> bool:
    if joined is None or joined.kind != "CONCATENATION":
        return False
    axis, begin = joined.options.axis, operator.inputs[1].values.copy()
    for part in joined.inputs:
        fits = 0 <= begin[axis] <= part.shape[axis] - operator.output.shape[axis]
        if fits and not part.is_constant and out.grids.get(joined.output) in (None, out.grids.get(part)):
            operator.inputs[:2] = part, operator.inputs[1].derive("part", data=begin)
            return True
        begin[axis] -= part.shape[axis]
    return False


def _content(tensor: Tensor) -> Hashable:
    return (tensor.shape, tensor.dtype, tensor.values.tobytes()) if tensor.is_constant else tensor


def _merge_equals(graph: Graph, out: Lowering) -> None:
    """A view that several layers read was stored once for each."""
    seen: dict[Hashable, Tensor] = {}
    same: dict[Tensor, Tensor] = {}
    for operator in graph.operators:
        operator.inputs = [same.get(tensor, tensor) for tensor in operator.inputs]
        if operator.kind in WEIGHTED and operator not in out.selections:
            continue
        options = repr(vars(operator.options)) if operator.options else None
        key = (operator.kind, options, out.grids.get(operator.output), *map(_content, operator.inputs))
        if (
            first := seen.setdefault(key, operator.output)
        ) is not operator.output and operator.output not in graph.outputs:
            same[operator.output] = first
    graph.remove_dead_operators()


def _fold(graph: Graph, out: Lowering) -> None:
    readers = Counter(tensor for operator in graph.operators for tensor in operator.inputs) + Counter(graph.outputs)
    producers: dict[Tensor, Operator] = {}
    kept = []
    for operator in graph.operators:
        source, result = operator.inputs[0], operator.output
        before = producers.get(source) if readers[source] == 1 else None
        if before and _absorb(before, operator, out):
            result.name = result.name if operator.kind in WEIGHTED and before.kind not in WEIGHTED else source.name
            before.outputs, producers[result] = [result], before
        elif (
            operator.kind == ROUNDING
            and readers[source] == 1
            and source in graph.inputs
            and result not in graph.outputs
        ):
            result.name, graph.inputs[graph.inputs.index(source)] = source.name, result
        else:
            kept.append(operator)
            producers[result] = operator
    graph.operators = kept


def _absorb(first: Operator, second: Operator, out: Lowering) -> bool:
    """Make `first` do the work of `second`, which alone reads its result, if it can."""
    if second in out.selections and first.kind == "CONV_2D":
        if (
            first.output in out.grids
            and out.grids.setdefault(second.output, out.grids[first.output]) != out.grids[first.output]
        ):
            return False
        for tensor in first.inputs[1:]:
            _set(tensor, tensor.values[out.selections[second]])
        out.selections.pop(first, None)
        return True
    if first.output in out.grids:
        return False
    if second.kind == ROUNDING:
        return True
    if first.kind not in _FUSES_ACTIVATION or first.options.fusedActivationFunction:
        return False
    if second.kind in ("RELU", "RELU6"):
        first.options.fusedActivationFunction = ACTIVATIONS[second.kind]
    elif second.kind not in ("ADD", "MUL") or not second.inputs[1].is_constant or not _fold_constant(first, second):
        return False
    out.selections.pop(first, None)
    return True


def _fold_constant(first: Operator, second: Operator) -> bool:
    numbers = second.inputs[1].values
    if first.output.shape != second.output.shape:
        return False
    if first.kind == second.kind and first.inputs[1].is_constant:
        _set(first.inputs[1], (np.add if first.kind == "ADD" else np.multiply)(first.inputs[1].values, numbers))
        return True
    if first.kind not in WEIGHTED or numbers.size != numbers.shape[-1]:
        return False
    layer, numbers = operands_of(first), numbers.ravel()
    assert layer.bias is not None
    _set(layer.bias, layer.bias.values + numbers if second.kind == "ADD" else layer.bias.values * numbers)
    if second.kind == "MUL":
        along = (-1,) + (1,) * (len(layer.weights.shape) - 1 - layer.slots.channel_axis)
        _set(layer.weights, layer.weights.values * numbers.reshape(along))
    return True


def _set(tensor: Tensor, data: Array) -> None:
    tensor.data, tensor.shape = np.ascontiguousarray(data, np.float32), data.shape


def _share_weights(graph: Graph) -> None:
    """The steps of a recurrent layer, or the calls of a shared one, keep one copy of its weights."""
    seen: dict[Hashable, Tensor] = {}
    for operator in graph.operators:
        if operator.kind in WEIGHTED:
            operator.inputs[1] = seen.setdefault((operator.kind, _content(operator.inputs[1])), operator.inputs[1])

"""Simplifies the reads and writes of tensor lists that an unrolled loop leaves.

Each turn reads its step with a GATHER, and writes its result by cutting the whole list open and joining it again.
With constant indices, a read is a slice, and all the writes together are one concatenation. A loop that runs backwards
needs no REVERSE_V2 either, which Ethos-U55 and U65 lack.
"""

from collections.abc import Sequence, Set

import numpy as np

from npu_core.graph import Graph, Operator, Tensor
from npu_core.graph.builder import Emitter

Box = tuple[list[int], list[int]]


def simplify_lists(graph: Graph, dynamic: Set[Tensor], lengths: Set[int]) -> None:
    """`dynamic` are the tensors whose shapes are not known, and `lengths` the loops' numbers of turns."""
    lists = _Lists(lengths)
    for operator in graph.operators:
        if dynamic.isdisjoint((*operator.inputs, *operator.outputs)):
            lists.add(operator)
        else:
            lists.out.operators.append(operator)
    graph.operators = lists.out.operators
    graph.remove_dead_operators()


class _Lists:
    """Takes a graph's operators in order, and writes each that cuts or joins in terms of the pieces."""

    def __init__(self, lengths: Set[int]) -> None:
        self.out, self._lengths = Emitter(), lengths
        self._parts: dict[Tensor, tuple[int, list[Tensor]]] = {}
        """For a tensor that is a concatenation or a copy: the axis, and the pieces along it."""

    def add(self, operator: Operator) -> None:
        self.out.layer = operator.outputs[0] if operator.outputs else ""
        found = self._as_parts(operator)
        if found is None:
            self.out.operators.append(operator)
            return
        axis, parts = found
        joined = self.out.concatenate(parts, axis)
        if len(parts) > 1:
            self.out.write_to(joined, operator.output)
        else:  # other operators may read the one part, so it cannot give way to the output
            self.out.add("RESHAPE", [joined, self.out.constant(operator.output.shape)], operator.output)
        if joined.shape == operator.output.shape:
            self._parts[operator.output] = found

    def _as_parts(self, operator: Operator) -> tuple[int, list[Tensor]] | None:
        if len(operator.outputs) != 1 or not operator.inputs or not operator.output.size:
            return None
        x, y = operator.inputs[0], operator.output
        if operator.kind == "CONCATENATION":
            axis, parts = operator.options.axis % len(y.shape), [part for part in operator.inputs if part.size]
            if operator.options.fusedActivationFunction or any(part.quantisation != y.quantisation for part in parts):
                return None
            return axis, [piece for part in parts for piece in self._take(part, axis, 0, part.shape[axis])]
        if operator.kind == "REVERSE_V2" and operator.activations == [x] and operator.inputs[1].size == 1:
            axis = int(operator.inputs[1].values.item()) % len(x.shape)
            if x.shape[axis] not in self._lengths or x.quantisation != y.quantisation:
                return None
            return axis, [self._take(x, axis, step, step + 1)[0] for step in reversed(range(x.shape[axis]))]
        if x.quantisation != y.quantisation or not (box := _box(operator)):
            return None
        begin, end = box
        cut = [axis for axis, size in enumerate(x.shape) if end[axis] - begin[axis] != size] or [0]
        if len(cut) > 1:
            return None
        axis = cut[0]
        if operator.kind != "DYNAMIC_UPDATE_SLICE":
            return axis, self._take(x, axis, begin[axis], end[axis])
        before, after = self._take(x, axis, 0, begin[axis]), self._take(x, axis, end[axis], x.shape[axis])
        return axis, [*before, operator.inputs[1], *after]

    def _take(self, x: Tensor, axis: int, start: int, stop: int) -> list[Tensor]:
        """The pieces that make up a range of `x`, from before it was joined."""
        joined_along, parts = self._parts.get(x, (axis, [x]))
        pieces, offset = [], 0
        for part in parts if joined_along == axis or len(parts) == 1 else [x]:
            low, high = max(start - offset, 0), min(stop - offset, part.shape[axis])
            offset += part.shape[axis]
            if high - low == part.shape[axis]:
                pieces.append(part)
            elif low < high and part.is_constant:
                data = part.values.take(range(low, high), axis)
                pieces.append(self.out.constant(data, part.dtype, part.quantisation))
            elif low < high:
                pieces.append(self.out.slice(part, axis, low, high))
        return pieces


def _box(operator: Operator) -> Box | None:
    """The corners of the part of its first input that an operator reads or replaces, if they are constants."""
    x, *rest = operator.inputs
    if not x.shape or (x.quantisation and x.q.per_channel):
        return None
    if operator.kind == "DYNAMIC_UPDATE_SLICE" and rest[1].is_constant and rest[0].quantisation == x.quantisation:
        begin = np.clip(rest[1].values, 0, np.subtract(x.shape, rest[0].shape))
        return begin.tolist(), (begin + rest[0].shape).tolist()
    if not all(tensor.is_constant for tensor in rest):
        return None
    if operator.kind == "SLICE":
        return rest[0].values.tolist(), (rest[0].values + operator.output.shape).tolist()
    if operator.kind == "GATHER" and rest[0].size == 1 and not operator.options.batchDims:
        axis, index = operator.options.axis, int(rest[0].values.item())
        low, high = [0] * len(x.shape), list(x.shape)
        low[axis], high[axis] = index, index + 1
        return (low, high) if 0 <= index < x.shape[axis] else None
    if operator.kind == "STRIDED_SLICE":
        return _strided_box(operator, *(tensor.values.tolist() for tensor in rest))
    return None


def _strided_box(operator: Operator, begin: Sequence[int], end: Sequence[int], steps: Sequence[int]) -> Box | None:
    options, shape = operator.options, operator.inputs[0].shape
    if options.ellipsisMask or options.newAxisMask or options.offset or list(steps) != [1] * len(shape):
        return None
    low, high = [], []
    for axis, size in enumerate(shape):
        first = None if options.beginMask >> axis & 1 else begin[axis]
        last = None if options.endMask >> axis & 1 else end[axis]
        start, stop, _ = slice(first, last).indices(size)
        low.append(start)
        high.append(start + 1 if options.shrinkAxisMask >> axis & 1 else stop)
    return low, high

"""Where TFLM puts the buffers that the compiler did not place: greedy by size, each in the first gap that fits."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from npu_core.graph import Operator, Tensor
from npu_core.support.integers import round_up
from npu_core.vela.compiled import CompiledModel

_ALIGNMENT = 16
_NEVER = -1
_CALLED_SUBGRAPHS = {
    "CALL_ONCE": ("initSubgraphIndex",),
    "IF": ("thenSubgraphIndex", "elseSubgraphIndex"),
    "WHILE": ("condSubgraphIndex", "bodySubgraphIndex"),
}


def aligned(size_bytes: int) -> int:
    """The room that a buffer takes in TFLM's arena."""
    return round_up(size_bytes, _ALIGNMENT)


@dataclass(frozen=True)
class Buffer:
    """A tensor, or an operator's scratch buffer, that is live from step `first` to step `last`."""

    owner: Tensor | Operator
    size_bytes: int
    first: int
    last: int
    offset: int = 0

    @property
    def end(self) -> int:
        return self.offset + aligned(self.size_bytes)


class _Lifetimes:
    """The first and last step of each tensor and operator. A subgraph's steps lie within its caller's."""

    def __init__(self, compiled: CompiledModel) -> None:
        self.first: dict[Tensor | Operator, int] = {}
        self.last: dict[Tensor | Operator, int] = {}
        self._graphs, self._step = compiled.model.subgraphs, 0
        self._walk(0, callers=())

    def _walk(self, index: int, callers: tuple[int, ...]) -> None:
        graph = self._graphs[index]
        self._begin(graph.inputs)
        self._use(graph.inputs)
        for operator in graph.operators:
            self._step += 1
            self._begin([operator, *operator.outputs])
            for name in _CALLED_SUBGRAPHS.get(operator.kind, ()):
                called = getattr(operator.options, name, index)
                if 0 <= called < len(self._graphs) and called not in (index, *callers):
                    self._step += 1
                    self._walk(called, (*callers, index))
            self._use([operator, *operator.inputs, *operator.outputs])
        self._begin(graph.outputs)
        self._use(graph.outputs)

    def _begin(self, owners: Sequence[Tensor | Operator]) -> None:
        for owner in owners:
            self.first.setdefault(owner, self._step)

    def _use(self, owners: Sequence[Tensor | Operator]) -> None:
        self.last.update(dict.fromkeys(owners, self._step))


def plan_buffers(compiled: CompiledModel, scratch: Mapping[Operator, Sequence[int]]) -> list[Buffer]:
    """Every buffer in the arena's head, placed. `scratch` gives the sizes that each operator's kernel asks for."""
    lives, offsets = _Lifetimes(compiled), compiled.arena_offsets

    def buffer(owner: Tensor | Operator, size_bytes: int, offset: int = 0) -> Buffer:
        return Buffer(owner, size_bytes, lives.first.get(owner, _NEVER), lives.last.get(owner, _NEVER), offset)

    handles = {operator.output for operator in compiled.cpu_operators if operator.kind == "VAR_HANDLE"}
    tensors = [
        tensor
        for graph in compiled.model.subgraphs
        for tensor in graph.declared
        if (
            tensor in offsets if tensor.is_variable else tensor.data is None and tensor.nbytes and tensor not in handles
        )
    ]
    placed = [buffer(tensor, tensor.nbytes, offsets[tensor]) for tensor in tensors if tensor in offsets]
    waiting = [buffer(tensor, tensor.nbytes) for tensor in tensors if tensor not in offsets]
    waiting += [buffer(operator, size) for operator, sizes in scratch.items() for size in sizes]
    waiting.reverse()  # of equal sizes, the last is placed first
    for wanted in sorted(waiting, key=lambda each: -aligned(each.size_bytes)):
        offset = 0
        live = (other for other in placed if other.first <= wanted.last and wanted.first <= other.last)
        for other in sorted(live, key=lambda each: each.offset):
            if other.offset - offset >= aligned(wanted.size_bytes):
                break
            offset = max(offset, other.end)
        placed.append(replace(wanted, offset=offset))
    return placed

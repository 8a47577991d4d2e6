"""A lower bound on the arena that the tensors need, however the graph is tiled.

The application hands over all inputs at once and takes all outputs at once, the CPU runs its operators on whole
tensors, and state lasts from one inference to the next. All of those are stored without padding.

Anything else may be recomputed or streamed in pieces, at some price in cycles, so the bound does not count it. It
leaves out the runtime's own memory too.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from npu_core.graph import Graph, Operator, Tensor
from npu_core.graph.operators import NPU_BINARY, NPU_UNARY, RESHAPES

_IN_PLACE = NPU_UNARY | NPU_BINARY | RESHAPES | {"PRELU", "SOFTMAX", "DEQUANTIZE", "CAST"}


@dataclass(frozen=True)
class LowerBound:
    """A size that no build's tensors can go below, and why."""

    bytes: int
    reason: str


def sram_floor(graph: Graph, on_cpu: Collection[Operator] = ()) -> LowerBound:
    """A lower bound on the bytes of any build's tensors. `on_cpu` are the operators that stay on the CPU.

    It bounds SRAM where the arena is in SRAM, and DRAM otherwise.
    """
    state = _size([tensor for tensor in graph.tensors() if tensor.is_variable])
    highest = max(_bounds(graph, on_cpu), key=lambda floor: floor.bytes)
    return LowerBound(highest.bytes + state, highest.reason + (", beside the model's state" if state else ""))


def _size(tensors: Sequence[Tensor]) -> int:
    return sum(tensor.nbytes for tensor in dict.fromkeys(tensors) if not tensor.is_constant)


def _transient(tensors: Sequence[Tensor]) -> list[Tensor]:
    return [tensor for tensor in tensors if not tensor.is_variable]


def _bounds(graph: Graph, on_cpu: Collection[Operator]) -> Iterator[LowerBound]:
    readers = graph.consumers()
    inputs = [tensor for tensor in _transient(graph.inputs) if readers[tensor]]
    yield LowerBound(_size(inputs), "the inputs are written whole")
    yield LowerBound(_size(_transient(graph.outputs)), "the outputs are read whole")
    for operator in graph.operators:
        if operator in on_cpu:
            read, written = _size(_transient(operator.activations)), _size(_transient(operator.outputs))
            size = max(read, written) if operator.kind in _IN_PLACE else read + written
            yield LowerBound(size, f"{operator.label} '{operator.layer}' runs on the CPU, on whole tensors")

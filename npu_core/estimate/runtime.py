"""The arena that TensorFlow Lite for Microcontrollers needs on a 32-bit core.

The sizes follow the allocations in its micro_allocator.cc and its kernels' Prepare functions, rounded up.
"""

from npu_core.graph import Operator, Tensor
from npu_core.support.integers import round_up
from npu_core.vela.compiled import CompiledModel

_ALIGNMENT = 16
_FIXED_BYTES = 384  # the allocators, the planner, aligning the arena's start, and a kernel's temporary tensors
_SUBGRAPH_BYTES = 16
_TENSOR_BYTES = 12 + 32 + 40  # TfLiteEvalTensor; and while planning, AllocationInfo and the greedy planner's record
_EDGE_BYTES = 64  # a persistent TfLiteTensor, its quantisation and its pointer, for each input and output
_NODE_BYTES = 48  # NodeAndRegistration
_NPU_CALL_BYTES = 32  # the kernel's data and two scratch handles
_CPU_KERNEL_BYTES = 256  # parsed options and the kernel's data
_VARIABLE_BYTES = 32  # a resource variable's record


def _aligned(size: int) -> int:
    return round_up(size, _ALIGNMENT)


def tensor_bytes(compiled: CompiledModel) -> int:
    """The compiler's plan, and on top of it whatever the compiler left for the runtime to place."""
    offsets = compiled.arena_offsets
    planned = max((offset + _aligned(t.nbytes) for t, offset in offsets.items() if not t.is_constant), default=0)
    unplanned = {
        t for graph in compiled.model.subgraphs for t in graph.tensors() if not t.is_constant and t not in offsets
    }
    return planned + sum(_aligned(tensor.nbytes) for tensor in unplanned)


def reserve_bytes(compiled: CompiledModel) -> int:
    """The runtime's own structures, which Vela's figures leave out."""
    graphs, main = compiled.model.subgraphs, compiled.model.graph
    total = _FIXED_BYTES + _EDGE_BYTES * (len(main.inputs) + len(main.outputs))
    total += sum(_SUBGRAPH_BYTES + _TENSOR_BYTES * len(g.declared) + _NODE_BYTES * len(g.operators) for g in graphs)
    total += _NPU_CALL_BYTES * len(compiled.calls)
    total += sum(_CPU_KERNEL_BYTES + _aligned(_persistent_bytes(operator)) for operator in compiled.cpu_operators)
    regions = [len(call.operator.inputs) + len(call.operator.outputs) for call in compiled.calls]
    scratch = [_aligned(8 * count) + _aligned(4 * count) for count in regions]  # base addresses, and their sizes
    scratch += [_aligned(_scratch_bytes(operator)) for operator in compiled.cpu_operators]
    return _aligned(total + max(scratch, default=0))


def state_bytes(compiled: CompiledModel) -> int:
    """Resource variables, which the runtime keeps outside the compiler's plan."""
    largest: dict[Tensor, int] = {}
    for operator in compiled.model.graph.operators:
        if operator.kind in {"ASSIGN_VARIABLE", "READ_VARIABLE"} and operator.inputs:
            handle, size = operator.inputs[0], max(t.nbytes for t in operator.inputs + operator.outputs)
            largest[handle] = max(largest.get(handle, 0), size)
    return sum(_VARIABLE_BYTES + _aligned(size) for size in largest.values())


def _persistent_bytes(operator: Operator) -> int:
    match operator.kind:
        case "CONV_2D" | "DEPTHWISE_CONV_2D" | "TRANSPOSE_CONV" | "FULLY_CONNECTED":
            return 12 * sum(operator.output.shape[-1:])  # a multiplier, a shift and a kernel sum for each channel
        case "SOFTMAX" if operator.output.dtype.itemsize == 2:
            return 2 * 513 * 2  # two tables
        case "UNIDIRECTIONAL_SEQUENCE_LSTM":
            return 1024 + 32 * sum(operator.output.shape[-1:])
    return 0


def _scratch_bytes(operator: Operator) -> int:
    """The larger of what the reference kernel and the CMSIS-NN kernel ask for."""
    match operator.kind:
        case "CONV_2D":
            weights = operator.inputs[1]
            return 4 * _aligned(weights.size // max(weights.shape[0], 1))  # columns of the unrolled input
        case "DEPTHWISE_CONV_2D":
            weights = operator.inputs[1]
            return max(2 * weights.size, 4 * 124 * weights.size // max(weights.shape[-1], 1))
        case "TRANSPOSE_CONV":
            return 4 * operator.output.dtype.itemsize * operator.output.size  # accumulators for the whole output
        case "MEAN" | "SUM" | "AVERAGE_POOL_2D" | "UNIDIRECTIONAL_SEQUENCE_LSTM" | "SVDF":
            return 8 * operator.output.size
        case "BATCH_MATMUL":
            return sum(tensor.nbytes for tensor in operator.inputs)  # both operands, transposed
        case "CUSTOM" if operator.custom_code == "TFLite_Detection_PostProcess":
            return 4 * sum(tensor.size for tensor in operator.inputs) + 32 * operator.inputs[0].size
    return 0

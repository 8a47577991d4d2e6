"""The arena that TensorFlow Lite for Microcontrollers (TFLM) needs on a 32-bit core.

TFLM fills an arena from both ends. The tail holds what lasts: its own structures, the kernels' data and state. The head
holds temporary records while a model is loaded, and afterwards the working set: the tensors and the kernels' scratch
buffers. Models that share an arena stack their tails and share the head. `npu-gate boot` measures the same figure.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from npu_core.estimate.kernel_memory import KernelMemory, kernel_memory
from npu_core.estimate.memory_plan import Buffer, aligned, plan_buffers
from npu_core.graph import Operator, Tensor
from npu_core.graph.model import ABSENT
from npu_core.graph.operators import CONVOLUTIONS, POOLS, REDUCTIONS, WEIGHTED, operands_of
from npu_core.support.integers import round_up
from npu_core.vela.compiled import NPU_OPERATOR, CompiledModel

CACHE_LINE_BYTES = 32
SPARE_BYTES = 160
"""Added to every arena, since TFLM's structures differ a little between its versions."""

# In the tail.
_ALLOCATOR_BYTES = 128  # the two allocators and the planner, once for each arena
_MODEL_BYTES = 8
_SUBGRAPH_BYTES = 8
_EVAL_TENSOR_BYTES = 12
_NODE_BYTES = 32
_POINTER_BYTES = 4
_VARIABLE_TABLE_BYTES, _VARIABLE_RECORD_BYTES = 12, 20
# In the head, while loading.
_SCRATCH_REQUEST_BYTES, _SPARE_REQUESTS = 12, 12
_ALLOCATION_INFO_BYTES = 24
_PLANNER_RECORD_BYTES = 40

_PREPARE_TWICE = CONVOLUTIONS | POOLS | REDUCTIONS | {"TRANSPOSE_CONV"}
_MAY_TAKE_SCRATCH = WEIGHTED | POOLS | {"BATCH_MATMUL", "CUSTOM"}


@dataclass(frozen=True)
class ArenaNeed:
    """What one model needs of an arena."""

    tensor_bytes: int
    """The tensors in the head."""
    working_bytes: int
    """The whole head during an inference: the tensors and the scratch buffers."""
    state_bytes: int
    """The variables in the tail."""
    lasting_bytes: int
    """The whole tail, state included."""
    loading_bytes: int
    """The most that head and tail hold together while the model is loaded."""

    @property
    def arena_bytes(self) -> int:
        """The size of an arena for this model alone."""
        return _arena_for([self], [0])

    @property
    def reserve_bytes(self) -> int:
        """The runtime's share of that arena, which Vela's figures leave out."""
        return self.arena_bytes - self.tensor_bytes - self.state_bytes


def arena_need(compiled: CompiledModel, *, has_helium: bool = True) -> ArenaNeed:
    """Follows TFLM's allocations for the model. `has_helium` chooses between CMSIS-NN's two sets of kernels."""
    graphs, main = compiled.model.subgraphs, compiled.model.graph
    kernels = _kernels(compiled, has_helium=has_helium)
    resources = resource_variables(compiled)
    declared = [tensor for graph in graphs for tensor in graph.declared]

    tail = _MODEL_BYTES + _SUBGRAPH_BYTES * len(graphs) + _EVAL_TENSOR_BYTES * len(declared)
    tail += _NODE_BYTES * len(kernels) + sum(kernel.options_bytes for kernel in kernels.values())
    if resources:
        tail += aligned(_VARIABLE_TABLE_BYTES) + aligned(_VARIABLE_RECORD_BYTES * len(resources))
    state = sum(map(aligned, resources.values()))
    tail = aligned(tail) + sum(aligned(kernel.data_bytes) for kernel in kernels.values()) + state

    loading = requests = 0
    for operator, kernel in kernels.items():
        tail += sum(map(aligned, kernel.lasting))
        loading = max(loading, tail + _request_bytes(requests) + _temporary_bytes(operator))
        requests += len(kernel.scratch)

    unplanned = sum(aligned(t.nbytes) for t in declared if t.is_variable and t not in compiled.arena_offsets)
    tail += aligned(_POINTER_BYTES * requests) + unplanned
    buffers = plan_buffers(compiled, {operator: kernel.scratch for operator, kernel in kernels.items()})
    records = _POINTER_BYTES * len(graphs) + _ALLOCATION_INFO_BYTES * (len(declared) + requests)
    planning = aligned(_request_bytes(requests) + records) + aligned(_PLANNER_RECORD_BYTES * len(buffers))
    loading = max(loading, tail + planning)

    for edges in (main.inputs, main.outputs):
        tail = aligned(tail + _POINTER_BYTES * len(edges)) + sum(map(_full_tensor_bytes, edges))
    return ArenaNeed(
        tensor_bytes=max((buffer.end for buffer in buffers if isinstance(buffer.owner, Tensor)), default=0),
        working_bytes=max((buffer.end for buffer in buffers), default=0),
        state_bytes=state + unplanned,
        lasting_bytes=aligned(tail),
        loading_bytes=loading,
    )


def shared_arena_bytes(models: Sequence[CompiledModel], *, has_helium: bool = True) -> int:
    """One arena for models that are loaded in this order and run one after another.

    It holds the largest working set, and each model's lasting share and state. State that the compiler planned in the
    head is saved in the tail while the other models run.
    """
    saved = [aligned(sum(map(len, planned_state(model)))) * (len(models) > 1) for model in models]
    return _arena_for([arena_need(model, has_helium=has_helium) for model in models], saved)


def _arena_for(needs: Sequence[ArenaNeed], saved_bytes: Sequence[int]) -> int:
    tail, loading = _ALLOCATOR_BYTES, 0
    for need, saved in zip(needs, saved_bytes, strict=True):
        loading = max(loading, tail + saved + need.loading_bytes)
        tail += saved + need.lasting_bytes
    running = tail + max(need.working_bytes for need in needs)
    return round_up(max(loading, running) + SPARE_BYTES, CACHE_LINE_BYTES)


def resource_variables(compiled: CompiledModel) -> dict[object, int]:
    """The bytes of each resource variable, by its name. The runtime keeps them outside the compiler's plan."""
    names: dict[Tensor, object] = {
        operator.output: tuple(getattr(operator.options, key, None) for key in ("container", "sharedName"))
        for operator in compiled.cpu_operators
        if operator.kind == "VAR_HANDLE"
    }
    sizes = dict.fromkeys(names.values(), 0)
    for operator in compiled.cpu_operators:
        if operator.kind == "ASSIGN_VARIABLE" and len(operator.inputs) > 1 and operator.inputs[0] in names:
            name = names[operator.inputs[0]]
            sizes[name] = max(sizes[name], operator.inputs[1].nbytes)
    return sizes


def planned_state(compiled: CompiledModel) -> dict[range, Tensor]:
    """The variable tensors, such as an LSTM's state, that the compiler placed in the head, by their bytes there."""
    offsets = compiled.arena_offsets
    return {range(at, at + tensor.nbytes): tensor for tensor, at in offsets.items() if tensor.is_variable}


def overwritten_state(compiled: CompiledModel, *, has_helium: bool = True) -> Iterator[tuple[Tensor, Buffer]]:
    """Each variable tensor with a buffer that the runtime may place over it.

    TFLM ends a planned variable's life at its last reader, although the next inference needs it. Whether a kernel with
    weights, a pooling or a custom kernel takes scratch depends on how TFLM is built, so both cases are tried.
    """
    if not (state := planned_state(compiled)):
        return
    usual = {op: kernel.scratch for op, kernel in _kernels(compiled, has_helium=has_helium).items()}
    possible = {op: sizes or (1,) * (op.kind in _MAY_TAKE_SCRATCH) for op, sizes in usual.items()}
    for buffer in (*plan_buffers(compiled, usual), *plan_buffers(compiled, possible)):
        if buffer.owner not in compiled.arena_offsets and buffer.first >= 0:
            yield from ((t, buffer) for at, t in state.items() if at.start < buffer.end and buffer.offset < at.stop)


def _kernels(compiled: CompiledModel, *, has_helium: bool) -> dict[Operator, KernelMemory]:
    graphs = compiled.model.subgraphs
    return {op: kernel_memory(op, has_helium=has_helium) for graph in graphs for op in graph.operators}


def _request_bytes(requests: int) -> int:
    return _SCRATCH_REQUEST_BYTES * (requests + _SPARE_REQUESTS)


def _full_tensor_bytes(tensor: Tensor) -> int:
    """A TfLiteTensor, with its quantisation record and its array of zero points."""
    return 32 + (12 + 4 + 4 * tensor.q.scales.size if tensor.quantisation else 0)


def _temporary_bytes(operator: Operator) -> int:
    """The TfLiteTensors that a kernel makes while it prepares. Some make theirs a second time."""
    tensors = operator.inputs[:1] if operator.custom_code == NPU_OPERATOR else [*operator.inputs, *operator.outputs]
    if operator.kind in _PREPARE_TWICE:
        bias = operands_of(operator).bias if operator.kind in ("DEPTHWISE_CONV_2D", "TRANSPOSE_CONV") else None
        tensors += [tensor for tensor in tensors if tensor is not bias]
    return sum(_full_tensor_bytes(tensor) for tensor in tensors if tensor is not ABSENT)

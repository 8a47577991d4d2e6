"""The memory that ExecuTorch needs to run a program, by what the firmware has to supply."""

from dataclasses import dataclass

from npu_core.executorch.delegate import ALIGNMENT
from npu_core.executorch.program import Program, TensorValue, Value
from npu_core.support.integers import round_up

# What `Program::load_method` takes from the method allocator. These bound a 64-bit build, and so a 32-bit one.
_METHOD_BYTES = 256
_VALUE_BYTES = 24  # an EValue, and its flag if it is an input
_TENSOR_BYTES = 80  # a TensorImpl
_AXIS_BYTES = 12  # its size, stride and place in the dim order
_LIST_BYTES = 48
_ITEM_BYTES = 32  # a pointer to the item's EValue, and the item unboxed
_INSTRUCTION_BYTES = 48  # its kernel, and its span of arguments
_ARGUMENT_BYTES = 8
_DELEGATE_BYTES = 320  # the runtime's record, the back end's handle, and the compile specs


@dataclass(frozen=True)
class ProgramMemory:
    """The pools that the firmware gives the runtime. All are writable."""

    scratch_bytes: int
    """The temporary allocator, which each delegate takes its scratch buffer from in turn."""
    planned_bytes: int
    """The planned buffers."""
    unplanned_bytes: int
    """The inputs and outputs that the plan leaves for the application to hold."""
    method_bytes: int
    """The method allocator: an estimate of the runtime's own structures."""
    state_bytes: int
    """What the delegates keep between inferences."""

    @property
    def tensor_bytes(self) -> int:
        """The tensors that are outside the scratch buffer."""
        return self.planned_bytes + self.unplanned_bytes + self.state_bytes


def memory_of(program: Program) -> ProgramMemory:
    """`program` must have been read from a file, whose table of values sizes the runtime's structures."""
    edges = {tensor for tensor in program.inputs + program.outputs if tensor.place is None and tensor.data is None}
    arguments = sum(len(call.arguments) for call in program.kernels)
    arguments += sum(len(delegate.inputs + delegate.outputs) for delegate in program.delegates)
    method_bytes = (
        _METHOD_BYTES
        + sum(map(_value_bytes, program.stored_values))
        + _INSTRUCTION_BYTES * len(program.instructions)
        + _ARGUMENT_BYTES * arguments
        + _DELEGATE_BYTES * len(program.delegates)
    )
    return ProgramMemory(
        scratch_bytes=max((_aligned(delegate.scratch_bytes) for delegate in program.delegates), default=0),
        planned_bytes=sum(map(_aligned, program.buffer_bytes)),
        unplanned_bytes=sum(_aligned(tensor.nbytes) for tensor in edges),
        method_bytes=_aligned(method_bytes),
        state_bytes=sum(_aligned(len(delegate.state)) for delegate in set(program.delegates)),
    )


def _aligned(size: int) -> int:
    return round_up(size, ALIGNMENT)


def _value_bytes(value: Value) -> int:
    if isinstance(value, TensorValue):
        return _VALUE_BYTES + _TENSOR_BYTES + _AXIS_BYTES * len(value.sizes)
    if isinstance(value, tuple | str):
        return _VALUE_BYTES + _LIST_BYTES + (_ITEM_BYTES * len(value) if isinstance(value, tuple) else 0)
    return _VALUE_BYTES

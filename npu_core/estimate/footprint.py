"""What each runtime needs in order to run a compiled model. This is all that the searches know of runtimes."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from npu_core.estimate.cpu import has_helium
from npu_core.estimate.runtime import arena_need
from npu_core.graph import Operator
from npu_core.target import Target
from npu_core.vela.compiled import NPU_OPERATOR, CompiledModel

if TYPE_CHECKING:
    from npu_core.executorch.graph_view import GraphView


@dataclass(frozen=True)
class Footprint:
    """The memory and the CPU work of the file that ships. They are read from that file, which the runtime obeys."""

    file_bytes: int
    tensor_bytes: int
    """The tensors that Vela places, and so the part that a search can shrink."""
    buffer_bytes: int
    """The tensors that the runtime holds outside Vela's plan, whose size is exact."""
    reserve_bytes: int
    """The runtime's own structures, whose size is an estimate."""
    cache_bytes: int
    npu_calls: int
    cpu_operators: int
    cpu_work: tuple[Operator, ...]
    """All that the CPU does: the model's operators, and the runtime's copies."""


def footprint_of(compiled: CompiledModel, target: Target) -> Footprint:
    """A build that ExecuTorch cannot take gets TFLM's footprint, so that it can be ranked; the gate refuses it."""
    lowered = _lowered_footprint(compiled) if target.firmware.runtime == "executorch" else None
    return lowered or interpreter_footprint(compiled, target)


def interpreter_footprint(compiled: CompiledModel, target: Target) -> Footprint:
    """That of TFLM, which also stands for LiteRT."""
    need = arena_need(compiled, has_helium=has_helium(target.cpu))
    return Footprint(
        file_bytes=compiled.file_bytes,
        tensor_bytes=need.tensor_bytes + need.state_bytes,
        buffer_bytes=0,
        reserve_bytes=need.reserve_bytes,
        cache_bytes=max((call.fast_scratch.nbytes for call in compiled.calls), default=0),
        npu_calls=len(compiled.calls),
        cpu_operators=len(compiled.cpu_operators),
        cpu_work=compiled.cpu_operators,
    )


def program_footprint(view: "GraphView") -> Footprint:
    """That of an ExecuTorch program."""
    from npu_core.executorch.memory import memory_of

    memory = memory_of(view.program)
    return Footprint(
        file_bytes=view.file_bytes,
        tensor_bytes=memory.scratch_bytes,
        buffer_bytes=memory.tensor_bytes,
        reserve_bytes=memory.method_bytes,
        cache_bytes=view.cache_bytes,
        npu_calls=len(view.program.delegates),
        cpu_operators=len(view.kernels),
        cpu_work=tuple(operator for operator in view.model.graph.operators if operator.custom_code != NPU_OPERATOR),
    )


def _lowered_footprint(compiled: CompiledModel) -> Footprint | None:
    from npu_core.executorch.graph_view import view_of
    from npu_core.executorch.lower import lower, obstacles
    from npu_core.executorch.write import write_program

    if not compiled.calls or obstacles(compiled):
        return None
    cache_bytes = max(call.fast_scratch.nbytes for call in compiled.calls)
    return program_footprint(view_of(write_program(lower(compiled)), cache_bytes))

"""What a compiled file says of itself."""

from dataclasses import dataclass

import numpy as np

from npu_core.graph import Model, Operator, Tensor, read_model
from npu_core.graph.schema import OFFLINE_PLAN
from npu_core.hardware.payload import read_payload
from npu_core.support.errors import InputError
from npu_core.target.npu import Npu

NPU_OPERATOR = "ethos-u"
_FIXED_INPUTS = 4


@dataclass(frozen=True)
class NpuCall:
    """One Ethos-U operator. The tensors after the first are the command stream's regions 0, 1, 2 and so on."""

    operator: Operator

    @property
    def payload(self) -> bytes:
        return self.operator.inputs[0].values.tobytes()

    @property
    def constants(self) -> Tensor:
        return self.operator.inputs[1]

    @property
    def scratch(self) -> Tensor:
        """The arena, from its first byte."""
        return self.operator.inputs[2]

    @property
    def fast_scratch(self) -> Tensor:
        """The SRAM cache where the arena is in DRAM; otherwise the arena again."""
        return self.operator.inputs[3]

    @property
    def inputs(self) -> list[Tensor]:
        return self.operator.inputs[_FIXED_INPUTS:]

    @property
    def npu(self) -> Npu:
        return read_payload(self.payload).config


@dataclass(frozen=True)
class CompiledModel:
    """A compiled file, split into what runs on the NPU and what runs on the CPU."""

    model: Model
    calls: tuple[NpuCall, ...]
    cpu_operators: tuple[Operator, ...]
    arena_offsets: dict[Tensor, int]
    """Of the tensors that the compiler placed; the runtime places the others."""
    file_bytes: int

    @property
    def npu(self) -> Npu | None:
        found = {call.npu for call in self.calls}
        if len(found) > 1:
            raise InputError("The compiled model is damaged: its command streams are for different NPUs.")
        return next(iter(found), None)


def is_compiled(model: Model) -> bool:
    return any(operator.custom_code == NPU_OPERATOR for graph in model.subgraphs for operator in graph.operators)


def read_compiled(data: bytes) -> CompiledModel:
    model = read_model(data)
    operators = [operator for graph in model.subgraphs for operator in graph.operators]
    calls = tuple(NpuCall(operator) for operator in operators if operator.custom_code == NPU_OPERATOR)
    if any(len(call.operator.inputs) < _FIXED_INPUTS or call.operator.inputs[0].data is None for call in calls):
        raise InputError("The compiled model is damaged: an Ethos-U operator lacks its command stream or its regions.")
    on_cpu = tuple(operator for operator in operators if operator.custom_code != NPU_OPERATOR)
    return CompiledModel(model, calls, on_cpu, _arena_offsets(model), len(data))


def _arena_offsets(model: Model) -> dict[Tensor, int]:
    """The plan is a version, a subgraph count and a tensor count, then an offset or -1 for each tensor."""
    plan = model.metadata.get(OFFLINE_PLAN)
    if plan is None:
        return {}
    tensors = [tensor for graph in model.subgraphs for tensor in graph.declared]
    words = np.frombuffer(plan, "<i4", len(plan) // 4).tolist()
    if len(words) != len(tensors) + 3 or words[2] != len(tensors) or min(words[3:], default=0) < -1:
        raise InputError("The compiled model is damaged: its memory plan does not match its tensors.")
    return {tensor: offset for tensor, offset in zip(tensors, words[3:], strict=True) if offset >= 0}

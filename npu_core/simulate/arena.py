"""Gives every tensor of a compiled model the place that the runtime would give it."""

from __future__ import annotations

from itertools import pairwise

import numpy as np

from npu_core.graph import Array, Graph, Tensor
from npu_core.hardware.operations import INTERNAL_REGION
from npu_core.simulate.errors import Fault, Unsupported
from npu_core.simulate.memory import Memory, Region
from npu_core.support import limits
from npu_core.target.npu import Npu
from npu_core.vela.compiled import CompiledModel, NpuCall

_NPU_REGIONS = 8
_U85_TABLE_RAM_BYTES = 2048


def internal_ram_bytes(config: Npu) -> int:
    """The size of the NPU's own RAM: the SHRAM, or on U85 the room for lookup tables."""
    return config.shram_banks * 1024 or _U85_TABLE_RAM_BYTES


def initial_value(variable: Tensor) -> Array:
    """One sample of what the runtime fills a variable with: its own data, or else real zeros."""
    if variable.data is not None:
        return variable.data[None]
    zero = variable.q.zero_point if variable.quantisation and variable.dtype.itemsize == 1 else 0
    return np.full((1, *variable.shape), zero).astype(variable.dtype)


class Arena:
    """The memories of a compiled model, and the place of each tensor in them.

    Tensors in the file's memory plan share one memory, so one that is overwritten too early gives wrong outputs.
    """

    def __init__(self, compiled: CompiledModel) -> None:
        # Where there is a separate cache, the driver points region 2 at it, whatever the plan says.
        caches = {call.fast_scratch for call in compiled.calls if call.fast_scratch is not call.scratch}
        self._offsets = offsets = {
            tensor: offset
            for tensor, offset in compiled.arena_offsets.items()
            if tensor not in caches and not tensor.is_constant
        }
        self._memories: list[Memory] = []
        arena = self._allocate("arena", max((at + tensor.nbytes for tensor, at in offsets.items()), default=0))
        cache = self._allocate("fast", max((tensor.nbytes for tensor in caches), default=0))
        self._places = {tensor: Region(arena, offset, tensor.nbytes) for tensor, offset in offsets.items()}
        self._places |= {tensor: Region(cache, 0, tensor.nbytes) for tensor in caches}
        for call in compiled.calls:
            self._place_apart(call.constants, "constants")
        for graph in compiled.model.subgraphs:
            for tensor in graph.tensors():
                if not tensor.is_constant:
                    self._place_apart(tensor, f"tensor {tensor.name!r}")
        self._variables = [tensor for tensor in self._places if tensor.is_variable]
        self._samples = 0

    def _allocate(self, name: str, size: int, constants: Array | None = None) -> Memory:
        if constants is None and self.bytes_per_sample + size > limits.MAX_TENSOR_BYTES:
            raise Unsupported(f"The model needs more than {limits.MAX_TENSOR_BYTES:,} bytes of working memory.")
        self._memories.append(Memory(name, size, constants))
        return self._memories[-1]

    def _place_apart(self, tensor: Tensor, name: str) -> Region:
        if tensor not in self._places:
            constants = np.frombuffer(tensor.values.tobytes(), np.uint8) if tensor.is_constant else None
            self._places[tensor] = Region(self._allocate(name, tensor.nbytes, constants), 0, tensor.nbytes)
        return self._places[tensor]

    @property
    def bytes_per_sample(self) -> int:
        return sum(memory.size for memory in self._memories if not memory.read_only)

    @property
    def touched_bytes(self) -> dict[str, int]:
        names = ("constants", "arena", "fast")
        return {name: max((m.touched_bytes for m in self._memories if m.name == name), default=0) for name in names}

    def regions(self, call: NpuCall, config: Npu) -> dict[int, Region]:
        """The driver sets a base pointer to each tensor after the command stream, inputs first."""
        tensors = [*call.operator.inputs[1:], *call.operator.outputs]
        places = [self._place_apart(tensor, f"tensor {tensor.name!r}") for tensor in tensors]
        regions = dict(enumerate(places[:_NPU_REGIONS]))
        # Vela undersizes the scratch tensor of a 64-bit ARG_MAX, but the runtime also makes room for each output.
        scratch = regions[1]
        ends = [place.base + place.size for place in places if place.memory is scratch.memory]
        regions[1] = Region(scratch.memory, scratch.base, max(ends) - scratch.base)
        internal = self._allocate("internal", internal_ram_bytes(config))
        return {**regions, INTERNAL_REGION: Region(internal, 0, internal.size)}

    def check_plan(self, graph: Graph) -> None:
        """Check the memory plan of one subgraph.

        Tensors that are needed at the same time may be one and the same, but may not overlap in part.
        """
        last_use = {tensor: index for index, operator in enumerate(graph.operators) for tensor in operator.inputs}
        last_use |= dict.fromkeys(graph.outputs, len(graph.operators))
        live = list(graph.inputs)
        for index, operator in enumerate(graph.operators):
            live = [
                t for t in (*live, *operator.outputs) if last_use.get(t, 0) > index and t.nbytes and t in self._offsets
            ]
            spans = {(self._offsets[tensor], self._offsets[tensor] + tensor.nbytes): tensor for tensor in live}
            for first, second in pairwise(sorted(spans)):
                if second[0] < first[1]:
                    raise Fault(
                        f"The memory plan lets the tensors {spans[first].name!r} and {spans[second].name!r} overlap "
                        "while both are needed."
                    )

    def reset(self, samples: int) -> None:
        """Return to the state after loading the model, in which only the variables are written."""
        self._samples = samples
        for memory in self._memories:
            memory.clear(samples)
        for tensor in self._variables:
            self.write(tensor, initial_value(tensor))

    def read(self, tensor: Tensor) -> Array:
        if tensor.is_constant:
            return np.broadcast_to(tensor.values, (self._samples, *tensor.shape))
        try:
            raw = self._places[tensor].whole().read("value")
        except Fault as error:
            raise Fault(f"Tensor {tensor.name!r} is incomplete: {error}.") from None
        return raw.copy().view(tensor.dtype).reshape(len(raw), *tensor.shape)

    def write(self, tensor: Tensor, values: Array) -> None:
        if tensor.is_constant:
            raise Fault(f"Tensor {tensor.name!r} is a constant, yet the model writes to it.")
        raw = np.ascontiguousarray(values, tensor.dtype).reshape(len(values), tensor.size).view(np.uint8)
        self._places[tensor].whole().write(raw)

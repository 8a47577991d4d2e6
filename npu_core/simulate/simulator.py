"""The runtime around the NPU: it takes the compiled graph's operators in order, as TensorFlow Lite Micro does."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from npu_core.graph import Array, Graph, Operator, Tensor
from npu_core.hardware.decode import decode
from npu_core.hardware.operations import Compute, Program
from npu_core.hardware.payload import NpuConfig
from npu_core.simulate.arena import Arena, initial_value
from npu_core.simulate.constants import Constants
from npu_core.simulate.cpu import CpuKernel
from npu_core.simulate.errors import Fault, SamplesDiverge, Unsupported
from npu_core.simulate.npu import MAX_BACKWARD_BRANCHES, Npu
from npu_core.support.errors import InputError
from npu_core.vela.compiled import read_compiled

# A batch spreads the cost of walking the stream, until its memory and its 64-bit intermediates outgrow these.
_BATCH_BYTES = 32 * 2**20
_BATCH_ELEMENTS = 2**20
_MAX_NESTING = 16
_IN_SEQUENCE = frozenset({"VAR_HANDLE", "CALL_ONCE"})


class Simulator:
    """Arrays in and out have a leading sample axis before the tensor's full shape.

    A model's variables carry over from one sample to the next, as they do on a board, and start afresh with each `run`.
    """

    def __init__(self, compiled: bytes) -> None:
        parts = read_compiled(compiled)
        self._model, self._arena = parts.model, Arena(parts)
        self._npus: dict[Operator, Npu] = {}
        self._kernels: dict[Operator, CpuKernel] = {}
        self.programs: list[Program] = [decode(call.payload) for call in parts.calls]
        self.cpu_operators: tuple[Operator, ...] = parts.cpu_operators
        constants: dict[NpuConfig, Constants] = {}
        for call, program in zip(parts.calls, self.programs, strict=True):
            if program.separate_io_regions:
                raise Unsupported(
                    "The model was compiled with --separate-io-regions, which needs a runtime of its own."
                )
            shared = constants.setdefault(program.config, Constants(program.config))
            self._npus[call.operator] = Npu(program, self._arena.regions(call, program.config), shared)
        for graph in self._model.subgraphs:
            self._arena.check_plan(graph)
        self._stateful = self._arena.has_variables or any(op.kind in _IN_SEQUENCE for op in parts.cpu_operators)
        self._batch = 1 if self._stateful else self._batch_size()
        self._handles: dict[Tensor, object] = {}
        self._resources: dict[object, Array] = {}
        self._called: set[int] = set()

    @property
    def graph(self) -> Graph:
        return self._model.graph

    @property
    def touched_bytes(self) -> dict[str, int]:
        """One past the highest address used so far in `constants`, in `arena`, and in `fast`, the separate cache."""
        return self._arena.touched_bytes

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        """The outputs. Raises `Fault` if a check fails, and `Unsupported` for what cannot be simulated."""
        inputs = self._checked(inputs)
        self._resources, self._called = {}, set()
        batches, done = [], 0
        while done < len(inputs[0]):
            batch = [values[done : done + self._batch] for values in inputs]
            if not (done and self._stateful):
                self._arena.reset(len(batch[0]))
            try:
                batches.append(self._call(0, batch, nesting=0))
            except SamplesDiverge:
                self._batch = 1
            else:
                done += len(batch[0])
        empty = [np.empty((0, *tensor.shape), tensor.dtype) for tensor in self.graph.outputs]
        return [np.concatenate(parts) for parts in zip(empty, *batches, strict=True)]

    def _batch_size(self) -> int:
        computes = [op for program in self.programs for op in program.operations if isinstance(op, Compute)]
        largest = max((max(op.shape.elements, op.ifm.shape.elements) for op in computes), default=1)
        return max(1, min(_BATCH_BYTES // max(self._arena.bytes_per_sample, 1), _BATCH_ELEMENTS // largest))

    def _checked(self, inputs: Sequence[Array]) -> list[Array]:
        tensors, arrays = self.graph.inputs, [np.asarray(values) for values in inputs]
        if len(arrays) != len(tensors) or not tensors:
            raise InputError(f"The model takes {len(tensors)} inputs, but {len(arrays)} were given.")
        for position, (tensor, values) in enumerate(zip(tensors, arrays, strict=True)):
            if (
                values.dtype != tensor.dtype
                or not values.ndim
                or _squeezed(values.shape[1:]) != _squeezed(tensor.shape)
            ):
                raise InputError(
                    f"Input {position} ({tensor.name!r}) must be {tensor.dtype} of shape "
                    f"(samples, {', '.join(map(str, tensor.shape))}), not {values.dtype} of shape {values.shape}."
                )
        if len({len(values) for values in arrays}) > 1:
            raise InputError(f"The inputs have different numbers of samples: {[len(values) for values in arrays]}.")
        return arrays

    def _call(self, subgraph: int, arguments: Sequence[Array], nesting: int) -> list[Array]:
        if not 0 <= subgraph < len(self._model.subgraphs) or nesting > _MAX_NESTING:
            raise Fault(f"The model calls subgraph {subgraph}, which is missing or is nested too deeply.")
        graph = self._model.subgraphs[subgraph]
        self._store(graph.inputs, arguments)
        for operator in graph.operators:
            if operator in self._npus:
                self._npus[operator].run()
            elif operator.kind in ("VAR_HANDLE", "READ_VARIABLE", "ASSIGN_VARIABLE"):
                self._access_resource(operator)
            elif operator.kind in ("CALL_ONCE", "IF", "WHILE"):
                self._control_flow(operator, nesting + 1)
            else:
                if operator not in self._kernels:
                    self._kernels[operator] = CpuKernel(operator)
                kernel = self._kernels[operator]
                self._store(kernel.writes, kernel.run(self._load(kernel.reads)))
        return self._load(graph.outputs)

    def _load(self, tensors: Sequence[Tensor]) -> list[Array]:
        return [self._arena.read(tensor) for tensor in tensors]

    def _store(self, tensors: Sequence[Tensor], arrays: Sequence[Array]) -> None:
        if [tensor.size for tensor in tensors] != [values[0].size for values in arrays]:
            raise Fault(f"The tensors {list(tensors)} are given values of other sizes.")
        for tensor, values in zip(tensors, arrays, strict=True):
            self._arena.write(tensor, values)

    def _access_resource(self, operator: Operator) -> None:
        if operator.kind == "VAR_HANDLE":
            self._handles[operator.output] = (operator.options.container or b"", operator.options.sharedName)
            return
        name = self._handles.get(operator.inputs[0])
        if name is None:
            raise Unsupported(f"{operator.kind} takes a variable whose handle comes from another subgraph.")
        if operator.kind == "ASSIGN_VARIABLE":
            self._resources[name] = self._arena.read(operator.inputs[1])
        else:
            # Vela may move the first read ahead of CALL_ONCE. TensorFlow Lite Micro then gives the default.
            self._store(operator.outputs, [self._resources.get(name, initial_value(operator.output))])

    def _control_flow(self, operator: Operator, nesting: int) -> None:
        options, values = operator.options, self._load(operator.inputs)
        if operator.kind == "CALL_ONCE":
            if options.initSubgraphIndex not in self._called:
                self._called.add(options.initSubgraphIndex)
                self._call(options.initSubgraphIndex, [], nesting)
        elif operator.kind == "IF":
            branch = options.thenSubgraphIndex if _agreed(values[0]) else options.elseSubgraphIndex
            self._store(operator.outputs, self._call(branch, values[1:], nesting))
        else:
            for _ in range(MAX_BACKWARD_BRANCHES):
                if not _agreed(self._call(options.condSubgraphIndex, values, nesting)[0]):
                    self._store(operator.outputs, values)
                    return
                values = self._call(options.bodySubgraphIndex, values, nesting)
            raise Unsupported(f"The loop {operator.layer!r} is still running after {MAX_BACKWARD_BRANCHES:,} turns.")


def _squeezed(shape: tuple[int, ...]) -> list[int]:
    return [length for length in shape if length != 1]


def _agreed(conditions: Array) -> bool:
    if len(conditions) > 1 and conditions.any() != conditions.all():
        raise SamplesDiverge
    return bool(conditions.all())

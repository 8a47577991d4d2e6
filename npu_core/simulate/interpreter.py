"""The runtime's loop: it takes a graph's operators in order, as TensorFlow Lite Micro does."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from npu_core.graph import Array, Graph, Model, Operator, Tensor
from npu_core.simulate.arena import initial_value
from npu_core.simulate.cpu import CpuKernel, StandIn, cpu_kernel, is_opaque
from npu_core.simulate.errors import Fault, SamplesDiverge, Unsupported
from npu_core.support.errors import InputError

_MAX_NESTING = 16
_MAX_TURNS = 10_000
_IN_SEQUENCE = frozenset({"VAR_HANDLE", "CALL_ONCE"})


class Interpreter(ABC):
    """The base of the interpreters of compiled and of uncompiled models.

    Arrays in and out have a leading sample axis before the tensor's full shape.

    A model's variables carry over from one sample to the next, as they do on a board, and start afresh with each `run`.
    With `stand_ins`, each custom operator gives way to a `StandIn`. A subclass says where tensors are kept.
    """

    def __init__(self, model: Model, batch: int, stand_ins: bool) -> None:
        self._model, self._stand_ins = model, stand_ins
        operators = [operator for graph in model.subgraphs for operator in graph.operators]
        variables = {tensor for graph in model.subgraphs for tensor in graph.tensors() if tensor.is_variable}
        self._written = {tensor for graph in model.subgraphs for tensor in (*graph.inputs, *graph.producers())}
        self._written |= variables
        self._stateful = bool(variables) or any(operator.kind in _IN_SEQUENCE for operator in operators)
        self._batch = 1 if self._stateful else batch
        self._samples = slice(0)
        """The samples that are being run."""
        self._kernels: dict[Operator, CpuKernel] = {}
        self._handles: dict[Tensor, object] = {}
        self._resources: dict[object, Array] = {}
        self._called: set[int] = set()

    @property
    def graph(self) -> Graph:
        return self._model.graph

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        """The outputs. Raises `Fault` if a check fails, and `Unsupported` for what cannot be simulated."""
        return self._run(inputs, self.graph.outputs)

    @abstractmethod
    def _reset(self, samples: int) -> None:
        """Forget every value, and give the variables their first ones."""

    @abstractmethod
    def _read(self, tensor: Tensor) -> Array: ...

    @abstractmethod
    def _write(self, tensor: Tensor, values: Array) -> None: ...

    def _kernel_for(self, operator: Operator) -> CpuKernel:
        return StandIn(operator, self._written) if self._stand_ins and is_opaque(operator) else cpu_kernel(operator)

    def _run(self, inputs: Sequence[Array], wanted: Sequence[Tensor]) -> list[Array]:
        inputs = _checked(self.graph.inputs, inputs)
        self._resources, self._called = {}, set()
        batches, done = [], 0
        while done < len(inputs[0]):
            self._samples = slice(done, done + self._batch)
            batch = [values[self._samples] for values in inputs]
            if not (done and self._stateful):
                self._reset(len(batch[0]))
            try:
                self._call(0, batch, nesting=0)
            except SamplesDiverge:
                self._batch = 1
            else:
                batches.append(self._load(wanted))
                done += len(batch[0])
        empty = [np.empty((0, *tensor.shape), tensor.dtype) for tensor in wanted]
        return [np.concatenate(parts) for parts in zip(empty, *batches, strict=True)]

    def _call(self, subgraph: int, arguments: Sequence[Array], nesting: int) -> list[Array]:
        if not 0 <= subgraph < len(self._model.subgraphs) or nesting > _MAX_NESTING:
            raise Fault(f"The model calls subgraph {subgraph}, which is missing or is nested too deeply.")
        graph = self._model.subgraphs[subgraph]
        self._store(graph.inputs, arguments)
        for operator in graph.operators:
            self._execute(operator, nesting)
        return self._load(graph.outputs)

    def _execute(self, operator: Operator, nesting: int) -> None:
        if operator.kind in ("VAR_HANDLE", "READ_VARIABLE", "ASSIGN_VARIABLE"):
            self._access_resource(operator)
        elif operator.kind in ("CALL_ONCE", "IF", "WHILE"):
            self._control_flow(operator, nesting + 1)
        else:
            if operator not in self._kernels:
                self._kernels[operator] = self._kernel_for(operator)
            kernel = self._kernels[operator]
            self._store(kernel.writes, kernel.run(self._load(kernel.reads)))

    def _load(self, tensors: Sequence[Tensor]) -> list[Array]:
        return [self._read(tensor) for tensor in tensors]

    def _store(self, tensors: Sequence[Tensor], arrays: Sequence[Array]) -> None:
        if [tensor.size for tensor in tensors] != [values[0].size for values in arrays]:
            raise Fault(f"The tensors {list(tensors)} are given values of other sizes.")
        for tensor, values in zip(tensors, arrays, strict=True):
            self._write(tensor, values)

    def _access_resource(self, operator: Operator) -> None:
        if operator.kind == "VAR_HANDLE":
            self._handles[operator.output] = (operator.options.container or b"", operator.options.sharedName)
            return
        name = self._handles.get(operator.inputs[0])
        if name is None:
            raise Unsupported(f"{operator.kind} takes a variable whose handle comes from another subgraph.")
        if operator.kind == "ASSIGN_VARIABLE":
            self._resources[name] = self._read(operator.inputs[1])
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
            for _ in range(_MAX_TURNS):
                if not _agreed(self._call(options.condSubgraphIndex, values, nesting)[0]):
                    self._store(operator.outputs, values)
                    return
                values = self._call(options.bodySubgraphIndex, values, nesting)
            raise Unsupported(f"The loop {operator.layer!r} is still running after {_MAX_TURNS:,} turns.")


def _checked(tensors: Sequence[Tensor], inputs: Sequence[Array]) -> list[Array]:
    arrays = [np.asarray(values) for values in inputs]
    if len(arrays) != len(tensors) or not tensors:
        raise InputError(f"The model takes {len(tensors)} inputs, but {len(arrays)} were given.")
    for position, (tensor, values) in enumerate(zip(tensors, arrays, strict=True)):
        if values.dtype != tensor.dtype or not values.ndim or _squeezed(values.shape[1:]) != _squeezed(tensor.shape):
            raise InputError(
                f"Input {position} ({tensor.name!r}) must be {tensor.dtype} of shape "
                f"(samples, {', '.join(map(str, tensor.shape))}), not {values.dtype} of shape {values.shape}."
            )
    if len({len(values) for values in arrays}) > 1:
        raise InputError(f"The inputs have different numbers of samples: {[len(values) for values in arrays]}.")
    return arrays


def _squeezed(shape: tuple[int, ...]) -> list[int]:
    return [length for length in shape if length != 1]


def _agreed(conditions: Array) -> bool:
    if len(conditions) > 1 and conditions.any() != conditions.all():
        raise SamplesDiverge
    return bool(conditions.all())

"""The kernels of operators on the CPU: TFLM's where it rounds its own way, LiteRT's, and stand-ins for custom ones."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from typing import Protocol

import numpy as np

from npu_core.graph import Array, Graph, Model, Operator, Tensor, write_model
from npu_core.graph.compare import probe_inputs
from npu_core.graph.operators import is_pure
from npu_core.graph.reference import ReferenceRunner
from npu_core.graph.schema import OPAQUE
from npu_core.simulate.errors import Unsupported
from npu_core.simulate.micro_kernels import MicroKernel, micro_kernel
from npu_core.support.errors import InputError


class CpuKernel(Protocol):
    """The code of one operator.

    `run` maps the values of `reads` to those of `writes`. State passes through both, so the caller keeps it.
    """

    reads: list[Tensor]
    writes: list[Tensor]

    def run(self, inputs: Sequence[Array]) -> list[Array]: ...


def cpu_kernel(operator: Operator) -> CpuKernel:
    """The kernel that gives what TFLM gives."""
    function = micro_kernel(operator)
    return LiteRtKernel(operator) if function is None else FunctionKernel(operator, function)


class OperatorKernel:
    """The base of kernels that read all of an operator's run-time inputs."""

    def __init__(self, operator: Operator) -> None:
        self.operator = operator
        # A kernel runs once for each sample of its inputs, so it needs one even if all are constants.
        self.reads: list[Tensor] = list(dict.fromkeys(operator.activations)) or operator.inputs[:1]
        self.writes: list[Tensor] = [*operator.outputs, *(tensor for tensor in self.reads if tensor.is_variable)]


class LiteRtKernel(OperatorKernel):
    """An operator on LiteRT's reference kernels."""

    def __init__(self, operator: Operator) -> None:
        super().__init__(operator)
        self._label = f"{operator.label} ({operator.layer})"
        graph = Graph(self.reads, self.writes, [operator]).copy()
        for tensor in graph.inputs:
            tensor.data = None
        try:
            self._runner = ReferenceRunner(write_model(Model([graph])), stateless=is_pure(operator))
        except InputError as error:
            raise Unsupported(f"The CPU operator {self._label} cannot be simulated. {error}") from error

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        try:
            results = self._runner.run(inputs)
        except InputError as error:
            raise Unsupported(f"The CPU operator {self._label} cannot be simulated. {error}") from error
        if any(result[0].size != tensor.size for result, tensor in zip(results, self.writes, strict=True)):
            raise Unsupported(f"The CPU operator {self._label} gives an output whose size is not the declared one.")
        return results


class FunctionKernel(OperatorKernel):
    """An operator on one of our own kernels."""

    def __init__(self, operator: Operator, function: MicroKernel) -> None:
        super().__init__(operator)
        self._function = function

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        given = dict(zip(self.reads, inputs, strict=True))
        return self._function(self.operator, lambda tensor: given[tensor] if tensor in given else tensor.values[None])


def is_opaque(operator: Operator) -> bool:
    """Whether it is a custom operator, or a built-in one that is newer than LiteRT."""
    return operator.kind == "CUSTOM" or operator.kind.startswith("BUILTIN_")


class StandIn:
    """Takes the place of an opaque operator in a comparison, as an uninterpreted function.

    Its outputs are noise, seeded by its name, options and inputs. Two programs therefore agree after it only if both
    gave it the very same inputs, and whatever follows it is still exercised.
    """

    def __init__(self, operator: Operator, written: set[Tensor]) -> None:
        """`written` are the tensors that get a value; the operator's other inputs are its scratch memory."""
        self.reads = [tensor for tensor in operator.inputs if tensor in written or tensor.is_constant]
        self.writes = operator.outputs
        self._name = operator.label.encode() + (operator.custom_options or b"")
        if not self.reads or any(tensor.dtype == OPAQUE for tensor in (*self.reads, *self.writes)):
            raise Unsupported(f"The custom operator {operator.label} ({operator.layer}) does not work on numbers.")

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        results = []
        for sample in zip(*inputs, strict=True):
            digest = hashlib.sha256(self._name + b"".join(values.tobytes() for values in sample)).digest()
            results.append(probe_inputs(self.writes, count=1, seed=int.from_bytes(digest)))
        return [np.concatenate(parts) for parts in zip(*results, strict=True)]

"""Runs an operator that was left on the CPU, on the reference kernels."""

from __future__ import annotations

from collections.abc import Sequence

from npu_core.graph import Array, Graph, Model, Operator, Tensor, write_model
from npu_core.graph.reference import ReferenceRunner
from npu_core.simulate.errors import Unsupported
from npu_core.support.errors import InputError


class CpuKernel:
    """`run` maps the values of `reads` to those of `writes`. State passes through both, so the caller keeps it."""

    def __init__(self, operator: Operator) -> None:
        self._label = f"{operator.label} ({operator.layer})"
        # The interpreter runs once for each sample of its inputs, so it needs one even if all are constants.
        self.reads: list[Tensor] = list(dict.fromkeys(operator.activations)) or operator.inputs[:1]
        self.writes: list[Tensor] = [*operator.outputs, *(tensor for tensor in self.reads if tensor.is_variable)]
        graph = Graph(self.reads, self.writes, [operator]).copy()
        for tensor in graph.inputs:
            tensor.data = None
        try:
            self._runner = ReferenceRunner(write_model(Model([graph])))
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

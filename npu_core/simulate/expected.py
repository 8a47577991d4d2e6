"""The interpreter of uncompiled models, which gives the values that a build is expected to give."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from npu_core.evaluate.delegated import Function
from npu_core.evaluate.layers import quick_form
from npu_core.graph import Array, Model, Operator, Tensor
from npu_core.graph.schema import OPAQUE
from npu_core.simulate.arena import initial_value
from npu_core.simulate.cpu import CpuKernel, LiteRtKernel, is_opaque
from npu_core.simulate.errors import Unsupported
from npu_core.simulate.interpreter import Interpreter
from npu_core.simulate.micro_kernels import micro_kernel

_BATCH_BYTES = 64 * 2**20


class Expectation(Interpreter):
    """Runs a model an operator at a time, with stand-ins for its custom operators.

    It rounds as TFLM does or, without `micro`, as LiteRT does. `adapt` may put another kernel in the place of each,
    and a tensor in `pinned` takes the given values whatever its operator computes.
    """

    def __init__(
        self,
        model: Model,
        *,
        micro: bool = True,
        adapt: Callable[[Operator, CpuKernel], CpuKernel] = lambda _, kernel: kernel,
        pinned: Mapping[Tensor, Array] | None = None,
    ) -> None:
        sample_bytes = sum(tensor.nbytes for tensor in model.graph.producers())
        super().__init__(model, max(_BATCH_BYTES // max(sample_bytes, 1), 1), stand_ins=True)
        self._micro, self._adapt, self._pinned = micro, adapt, pinned or {}
        self._values: dict[Tensor, Array] = {}
        self._count = 0

    def all_values(self, inputs: Sequence[Array]) -> dict[Tensor, Array]:
        """The values of the first graph's inputs, of its outputs and of every tensor between them."""
        graph = self.graph
        tensors = [t for t in dict.fromkeys((*graph.inputs, *graph.producers(), *graph.outputs)) if t.dtype != OPAQUE]
        return dict(zip(tensors, self._run(inputs, tensors), strict=True))

    def _kernel_for(self, operator: Operator) -> CpuKernel:
        if is_opaque(operator) or (self._micro and micro_kernel(operator)):
            return self._adapt(operator, super()._kernel_for(operator))
        function = None if any(tensor.is_variable for tensor in operator.inputs) else quick_form(operator)
        return self._adapt(operator, LiteRtKernel(operator) if function is None else _QuickKernel(operator, function))

    def _reset(self, samples: int) -> None:
        self._count = samples
        self._values = {tensor: initial_value(tensor) for tensor in self._written if tensor.is_variable}

    def _read(self, tensor: Tensor) -> Array:
        if tensor.is_constant or not tensor.size:
            return np.broadcast_to(tensor.values if tensor.size else tensor.dtype.type(), (self._count, *tensor.shape))
        if tensor not in self._values:
            raise Unsupported(f"The model reads {tensor.name!r}, which has no value that can be simulated.")
        return self._values[tensor]

    def _write(self, tensor: Tensor, values: Array) -> None:
        values = self._pinned[tensor][self._samples] if tensor in self._pinned else values
        self._values[tensor] = values.reshape(len(values), *tensor.shape)


class _QuickKernel:
    def __init__(self, operator: Operator, function: Function) -> None:
        self.reads, self.writes, self._function = operator.activations, operator.outputs, function

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        return [self._function(*inputs)]

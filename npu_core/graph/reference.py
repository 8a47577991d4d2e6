"""Runs a model on LiteRT's reference kernels, the arithmetic that Arm tests its compiler against."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from npu_core.graph.detection import with_cleared_detections
from npu_core.graph.model import Array
from npu_core.graph.read import read_model
from npu_core.graph.softmax_guard import with_safe_softmax
from npu_core.graph.write import write_model
from npu_core.support.errors import InputError


class ReferenceRunner:
    """A model on LiteRT. Arrays in and out have a leading sample axis before the tensor's full shape.

    A model's variables carry over from one sample to the next, as they do on a board, and start afresh with each `run`.
    `optimised` takes LiteRT's fast kernels, which suit float models but may round integers differently.
    `delegated` also lets XNNPACK take float operators, which is faster still and prints a line on standard error.
    A model that is known to be `stateless` is not loaded again for each `run`.
    """

    def __init__(
        self,
        model: bytes,
        *,
        keep_intermediates: bool = False,
        optimised: bool = False,
        delegated: bool = False,
        stateless: bool = False,
    ) -> None:
        self._keep, self._optimised, self._delegated = keep_intermediates, optimised, delegated
        self._model = with_cleared_detections(model if optimised else with_safe_softmax(model))
        try:
            self._interpreter = self._open()
        except InputError:
            self._model = write_model(read_model(self._model))  # reading mends what old converters got wrong
            self._interpreter = self._open()
        self._inputs = self._interpreter.get_input_details()
        self._outputs = [detail["index"] for detail in self._interpreter.get_output_details()]
        self._used, self._stateless = False, stateless

    def _open(self) -> Any:
        from ai_edge_litert.interpreter import Interpreter, OpResolverType

        kernels = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES if self._optimised else OpResolverType.BUILTIN_REF
        kernels = OpResolverType.AUTO if self._delegated else kernels
        try:
            interpreter = Interpreter(
                model_content=self._model,
                experimental_op_resolver_type=kernels,
                experimental_preserve_all_tensors=self._keep,
                num_threads=1,
            )
            interpreter.allocate_tensors()
        except (ValueError, RuntimeError) as error:
            raise InputError(f"The reference kernels cannot load the model: {str(error).strip()}") from error
        return interpreter

    def shapes(self, count: int) -> list[tuple[int, ...]]:
        """The shapes of the first `count` tensors, as the kernels have worked them out."""
        found = {detail["index"]: tuple(detail["shape"].tolist()) for detail in self._interpreter.get_tensor_details()}
        return [found.get(index, ()) for index in range(count)]

    def output_shapes(self) -> list[tuple[int, ...]]:
        """The outputs' shapes, as the kernels have worked them out."""
        return [tuple(detail["shape"].tolist()) for detail in self._interpreter.get_output_details()]

    def run(self, inputs: Sequence[Array], tensors: Sequence[int] | None = None) -> list[Array]:
        """The outputs or, with `keep_intermediates`, the `tensors` at these indices of `Graph.declared`."""
        if self._used:
            self._interpreter = self._open()  # resource variables have no reset
        self._used = not self._stateless
        wanted = self._outputs if tensors is None else tensors
        results: list[list[Array]] = [[] for _ in wanted]
        try:
            for sample in zip(*inputs, strict=True):
                for detail, value in zip(self._inputs, sample, strict=True):
                    self._interpreter.set_tensor(detail["index"], np.reshape(value, detail["shape"]))
                self._interpreter.invoke()
                for found, index in zip(results, wanted, strict=True):
                    found.append(self._interpreter.get_tensor(index))
        except (ValueError, RuntimeError) as error:
            raise InputError(f"The reference kernels cannot run the model: {str(error).strip()}") from error
        return [np.stack(found) for found in results]

"""Runs a graph an operator at a time, on batches that are small enough to stay in the processor's cache."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from npu_core.evaluate.delegated import on_reference_kernels
from npu_core.evaluate.layers import quick_form
from npu_core.graph import Array, Graph, Model, Operator, Tensor, read_model, write_model
from npu_core.graph.reference import ReferenceRunner
from npu_core.support.errors import InputError
from npu_core.support.threads import parallel_map

_BATCH_VALUES = 2**20  # in the largest tensor of a batch
_MAX_BATCH = 256


class _ShapeChangedError(Exception):
    """An operator decided its output's shape at run time, so the graph's shapes cannot be trusted."""


@dataclass(frozen=True)
class _Prepared:
    """An operator with the function that runs it."""

    operator: Operator
    run: Callable[[int, Sequence[Array]], list[Array]]
    is_quick: bool


def _prepare(operator: Operator) -> _Prepared:
    function = quick_form(operator)
    if function is None:
        return _Prepared(operator, on_reference_kernels(operator), is_quick=False)
    return _Prepared(operator, lambda _, values: [function(*values)], is_quick=True)


class Evaluator:
    """A quick runner of a model on many samples.

    Gives the same bytes as `ReferenceRunner`. Arrays have a leading sample axis before the tensor's full shape.

    A model with state or control flow runs whole on the reference kernels. An operator is prepared when it is first
    needed, so a `Model` that was passed in must not change afterwards.
    """

    def __init__(self, model: bytes | Model) -> None:
        self.model = read_model(model) if isinstance(model, bytes) else model
        self._steps: dict[Operator, _Prepared] = {}
        self._whole = len(self.model.subgraphs) > 1 or any(
            not operator.outputs or any(tensor.is_variable for tensor in operator.inputs)
            for operator in self.model.graph.operators
        )

    def run(self, inputs: Sequence[Array], tensors: Sequence[Tensor | str | int] | None = None) -> list[Array]:
        """The outputs, or the chosen `tensors`: of `self.model`, by name, or by index into `Graph.declared`."""
        graph = self.model.graph
        if len(inputs) != len(graph.inputs):
            raise InputError(f"The model takes {len(graph.inputs)} inputs, not {len(inputs)}.")
        wanted = graph.outputs if tensors is None else [self._find(tensor) for tensor in tensors]
        return self.compute(dict(zip(graph.inputs, inputs, strict=True)), wanted)

    def compute(self, known: Mapping[Tensor, Array], wanted: Sequence[Tensor]) -> list[Array]:
        """The wanted tensors, running only the operators between them and the tensors whose values are known."""
        known = {tensor: _checked(tensor, values) for tensor, values in known.items()}
        counts = {len(values) for values in known.values()}
        if len(counts) != 1:
            raise InputError(f"Every input needs the same number of samples, but they have {sorted(counts)}.")
        (samples,) = counts
        if not samples:
            return [np.zeros((0, *tensor.shape), tensor.dtype) for tensor in wanted]
        if not self._whole:
            try:
                return self._compute_in_batches(known, wanted, samples)
            except _ShapeChangedError:
                self._whole = True
        return self._compute_whole(known, wanted)

    def reference_operators(self) -> list[Operator]:
        """The operators that get no speed-up."""
        return [op for op in self.model.graph.operators if self._whole or not self._prepared(op).is_quick]

    def _find(self, key: Tensor | str | int) -> Tensor:
        if isinstance(key, Tensor):
            return key
        if not isinstance(key, str):
            return self.model.graph.declared[key]
        found = [tensor for tensor in self.model.graph.tensors() if tensor.name == key]
        if len(found) != 1:
            raise InputError(f"The model has {len(found)} tensors named {key!r}. Choose one by its index.")
        return found[0]

    def _prepared(self, operator: Operator) -> _Prepared:
        if operator not in self._steps:
            self._steps[operator] = _prepare(operator)
        return self._steps[operator]

    def _plan(self, known: Mapping[Tensor, Array], wanted: Sequence[Tensor]) -> list[tuple[_Prepared, list[Tensor]]]:
        """The steps to run, each with the tensors that nothing needs after it."""
        needed, plan = set(wanted), []
        missing = {tensor for tensor in needed if tensor not in known and not tensor.is_constant}
        for operator in reversed(self.model.graph.operators):
            if not missing.isdisjoint(operator.outputs):
                last_uses = list(set(operator.activations) - needed)
                plan.append((self._prepared(operator), last_uses))
                needed.update(last_uses)
                missing.difference_update(operator.outputs)
                missing.update(tensor for tensor in last_uses if tensor not in known)
        if missing:
            raise InputError(f"No value was given for {', '.join(sorted(tensor.name for tensor in missing))}.")
        return plan[::-1]

    def _compute_in_batches(self, known: Mapping[Tensor, Array], wanted: Sequence[Tensor], samples: int) -> list[Array]:
        plan = self._plan(known, wanted)
        results = [np.empty((samples, *tensor.shape), tensor.dtype) for tensor in wanted]
        largest = max((tensor.size for step, _ in plan for tensor in step.operator.outputs), default=1)
        size = min(max(_BATCH_VALUES // max(largest, 1), 1), _MAX_BATCH)

        def run_batch(start: int) -> None:
            batch = slice(start, min(start + size, samples))
            values = {tensor: array[batch] for tensor, array in known.items()}
            for step, last_uses in plan:
                outputs = step.run(batch.stop - start, [values[tensor] for tensor in step.operator.activations])
                for tensor, array in zip(step.operator.outputs, outputs, strict=True):
                    if array.shape[1:] != tensor.shape:
                        raise _ShapeChangedError
                    values.setdefault(tensor, array)
                for tensor in last_uses:
                    del values[tensor]
            for result, tensor in zip(results, wanted, strict=True):
                result[batch] = values.get(tensor, tensor.data)

        parallel_map(run_batch, range(0, samples, size))
        return results

    def _compute_whole(self, known: Mapping[Tensor, Array], wanted: Sequence[Tensor]) -> list[Array]:
        graph = self.model.graph
        if not all(tensor in known for tensor in graph.inputs):
            raise InputError("A model with state or changing shapes can only be run from its inputs.")
        outputs = list(dict.fromkeys(wanted))
        operators = [op for op in graph.operators if not op.outputs or not all(t in known for t in op.outputs)]
        model = Model([Graph(list(known), outputs, operators), *self.model.subgraphs[1:]])
        results = dict(zip(outputs, ReferenceRunner(write_model(model)).run(list(known.values())), strict=True))
        return [results[tensor] for tensor in wanted]


def _checked(tensor: Tensor, values: Array) -> Array:
    values = np.asarray(values)
    if values.dtype != tensor.dtype or not values.ndim or values.size != len(values) * tensor.size:
        raise InputError(
            f"{tensor.name!r} takes samples of {tensor.dtype}{list(tensor.shape)} along a first axis, "
            f"not {values.dtype}{list(values.shape)}."
        )
    return values.reshape(len(values), *tensor.shape)

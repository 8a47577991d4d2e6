"""Runs a model, and the model as it was given, over a data set in batches."""

import io
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

import numpy as np

from npu_core.data import Dataset
from npu_core.graph import Array, Graph, read_model
from npu_core.graph.reference import ReferenceRunner
from npu_core.support.limits import jobs
from npu_core.support.threads import in_parallel
from npu_gate.workspace.artifact import ModelArtifact
from npu_gate.workspace.cache import cached_bytes
from npu_gate.workspace.context import Context

Run = Callable[[Sequence[Array]], list[Array]]
_BATCH_VALUES = 2**22
_HELD_BYTES, _CACHED_BYTES = 2**28, 2**25


class Inference:
    """Batches are lists of real-valued outputs, and every model's have the same samples."""

    def __init__(self, context: Context, data: Dataset, work: ModelArtifact) -> None:
        self._context, self.original, self._is_float = context, work.original, work.came_as_float
        self.data = data.as_real_values() if self._is_float else data
        self.graph = read_model(work.original or work.compiled or b"").graph
        """Of the model as it was given."""
        self.batch_size = _batch_size(self.graph, len(data))

    def outputs(self, model: bytes, *, compiled: bool = False) -> Iterator[list[Array]]:
        """On the reference kernels' arithmetic or, for a `compiled` model, on the simulator."""
        graph = read_model(model).graph
        return (_real(graph, stored) for stored in self._stored(graph, _runner(model, compiled)))

    def original_outputs(self) -> Iterator[list[Array]]:
        if self._original_bytes > _HELD_BYTES:
            return (_real(self.graph, stored) for stored in self._run_original())
        starts = range(0, len(self.data), self.batch_size)
        return (_real(self.graph, [whole[at : at + self.batch_size] for whole in self._held]) for at in starts)

    def inputs(self) -> Iterator[list[Array]]:
        """As the original takes them."""
        for stored in self.data.batches(self.graph.inputs, self.batch_size):
            yield [tensor.dequantise(values) for tensor, values in zip(self.graph.inputs, stored, strict=True)]

    @property
    def _original_bytes(self) -> int:
        return len(self.data) * sum(tensor.nbytes for tensor in self.graph.outputs)

    @cached_property
    def _held(self) -> list[Array]:
        """Every stage compares with the original's outputs, so they are cached unless they are large."""

        def compute() -> list[Array]:
            return [np.concatenate(parts) for parts in zip(*self._run_original(), strict=True)]

        def packed() -> bytes:
            np.savez(file := io.BytesIO(), *compute())
            return file.getvalue()

        if self._original_bytes > _CACHED_BYTES:
            return compute()
        key = ("outputs", self.original, self.data.digest)
        with np.load(io.BytesIO(cached_bytes(self._context, key, packed))) as arrays:
            return list(arrays.values())

    def _run_original(self) -> Iterator[list[Array]]:
        original = self.original
        assert original is not None
        if not self._is_float:
            return self._stored(self.graph, _runner(original, False))
        self.data.check_inputs(self.graph)
        batches = self.data.batches(self.graph.inputs, self.batch_size)
        return in_parallel(lambda batch: ReferenceRunner(original, optimised=True).run(batch), batches, ahead=jobs())

    def _stored(self, graph: Graph, run: Run) -> Iterator[list[Array]]:
        self.data.check_inputs(graph)
        return map(run, self.data.batches(graph.inputs, self.batch_size))


def _real(graph: Graph, stored: Sequence[Array]) -> list[Array]:
    return [tensor.dequantise(values) for tensor, values in zip(graph.outputs, stored, strict=True)]


def _batch_size(graph: Graph, samples: int) -> int:
    """State carries over within a batch only, so a model with state gets the samples as one stream."""
    if any(t.is_variable for t in graph.tensors()) or any(op.kind == "ASSIGN_VARIABLE" for op in graph.operators):
        return samples
    return max(1, min(256, _BATCH_VALUES // max(sum(tensor.size for tensor in (*graph.inputs, *graph.outputs)), 1)))


def _runner(model: bytes, compiled: bool) -> Run:
    if compiled:
        from npu_core.simulate import Simulator

        return Simulator(model).run
    from npu_core.evaluate import Evaluator

    return Evaluator(model).run

"""Measures a model's accuracy on the evaluation data, against the model as it was given."""

import importlib
import importlib.util
import io
import logging
import sys
from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import cached_property
from pathlib import Path

import numpy as np

from npu_core.accuracy import Accuracy, UserMetric, measure_accuracy
from npu_core.data import Dataset
from npu_core.graph import Array, Graph, read_model
from npu_core.graph.reference import ReferenceRunner
from npu_core.support.errors import InputError
from npu_gate.report import model as report
from npu_gate.workspace.artifact import ModelArtifact
from npu_gate.workspace.cache import cached, cached_bytes
from npu_gate.workspace.context import Context

log = logging.getLogger(__name__)

Run = Callable[[Sequence[Array]], list[Array]]
_BATCH_BYTES = 8 * 2**20
_CACHED_VALUES = 2**23


class AccuracyEvaluator:
    """A vendor's compiled file has no original, and can be measured only against labels."""

    def __init__(self, context: Context, data: Dataset, work: ModelArtifact) -> None:
        self.context, self.original, self.original_is_float = context, work.original, work.came_as_float
        self.data = data.as_real_values() if self.original_is_float else data

    def measure(self, model: bytes, *, compiled: bool = False) -> Accuracy:
        """On the reference kernels' arithmetic or, for a `compiled` model, on the simulator."""
        if self.context.settings.metric:  # the user's code may have changed
            return self._measure(model, compiled)
        inputs = ("accuracy", model, self.original or b"", self.data.digest)
        return cached(self.context, Accuracy, inputs, lambda: self._measure(model, compiled))

    def record(self, model: bytes, *, compiled: bool = False) -> report.Accuracy:
        accuracy = self.measure(model, compiled=compiled)
        measured_on = "simulator" if compiled else "reference kernels"
        facts = asdict(accuracy) | {"drop": accuracy.drop, "measured_on": measured_on, "data_sha256": self.data.digest}
        if self.original is None:
            facts |= dict.fromkeys(("original", "drop", "drop_error", "agreement", "snr_db"))
        return report.Accuracy.model_validate(facts)

    def _measure(self, model: bytes, compiled: bool) -> Accuracy:
        name = self.context.settings.metric
        metric = load_metric(name) if name else None
        labels = self.data.labels if metric is None or self.data.labels is not None else self.data.targets
        if self.original is None and labels is None and metric is None:
            raise InputError("A compiled model has no original to compare with. Give evaluation data with labels.")
        log.info("Measuring accuracy on %s samples", f"{len(self.data):,}")
        outputs = self._original_outputs if model == self.original else self._outputs(model, _runner(model, compiled))
        return measure_accuracy(outputs, outputs if self.original is None else self._original_outputs, labels, metric)

    @cached_property
    def _original_outputs(self) -> list[Array]:
        """Every stage compares with these, so they are cached unless they are large."""
        original = self.original
        assert original is not None

        def compute() -> list[Array]:
            run = ReferenceRunner(original, optimised=True).run if self.original_is_float else _runner(original, False)
            return self._outputs(original, run)

        if len(self.data) * sum(tensor.size for tensor in read_model(original).graph.outputs) > _CACHED_VALUES:
            return compute()

        def packed() -> bytes:
            np.savez(file := io.BytesIO(), *compute())
            return file.getvalue()

        inputs = ("outputs", original, self.data.digest, bool(self.context.settings.metric))
        with np.load(io.BytesIO(cached_bytes(self.context, inputs, packed))) as arrays:
            return list(arrays.values())

    def _outputs(self, model: bytes, run: Run) -> list[Array]:
        graph = read_model(model).graph
        if not self.context.settings.metric:
            self.data.check(graph)
        parts = [run(batch) for batch in self.data.batches(graph.inputs, _batch_size(graph, len(self.data)))]
        return [
            tensor.dequantise(np.concatenate(stored)) for tensor, *stored in zip(graph.outputs, *parts, strict=True)
        ]


def _batch_size(graph: Graph, samples: int) -> int:
    """State carries over within a batch only, so a model with state gets the samples as one stream."""
    if any(t.is_variable for t in graph.tensors()) or any(op.kind == "ASSIGN_VARIABLE" for op in graph.operators):
        return samples
    return max(1, min(256, _BATCH_BYTES // max(sum(tensor.nbytes for tensor in graph.inputs), 1)))


def _runner(model: bytes, compiled: bool) -> Run:
    if compiled:
        from npu_core.simulate import Simulator

        return Simulator(model).run
    from npu_core.evaluate import Evaluator

    return Evaluator(model).run


def load_metric(name: str) -> UserMetric:
    """`package.module:function` or `file.py:function`."""
    source, _, function = name.rpartition(":")
    if not source:
        raise InputError(f"--metric must be MODULE:FUNCTION or FILE.py:FUNCTION, not {name!r}.")
    try:
        if source.endswith(".py") or Path(f"{source}.py").is_file():
            spec = importlib.util.spec_from_file_location("npu_gate_metric", source.removesuffix(".py") + ".py")
            assert spec is not None and spec.loader is not None
            module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(module)
        else:
            module = importlib.import_module(source)
        metric: UserMetric = getattr(module, function)
    except Exception as error:
        raise InputError(f"Cannot load the metric {name}: {error!r}") from error
    return metric

"""Measures a model's accuracy on a data set, against the labels and against the model as it was given."""

import logging
from collections.abc import Iterator
from functools import cached_property
from itertools import repeat

import numpy as np

from npu_core.data import Dataset
from npu_core.support.errors import InputError
from npu_core.support.metrics import SIGNAL
from npu_core.tasks import Accuracy, Comparison, Task, TaskOptions, choose_task
from npu_core.tasks.accuracy import Figure
from npu_core.tasks.custom import Custom
from npu_core.tasks.sample_size import too_few_samples
from npu_core.tasks.task import Truth
from npu_core.tasks.user_code import is_code
from npu_gate.report.model import accuracy as report
from npu_gate.settings import Settings
from npu_gate.settings.groups.accuracy import check_limit
from npu_gate.workspace.artifact import ModelArtifact
from npu_gate.workspace.cache import cached
from npu_gate.workspace.context import Context
from npu_gate.workspace.inference import Inference

log = logging.getLogger(__name__)

_LISTED_PARTS = 10


def task_options(settings: Settings) -> TaskOptions:
    return TaskOptions(settings.task, settings.head, settings.metric)


class AccuracyEvaluator:
    """A vendor's compiled file has no original, and can be measured only against labels.

    Data that `is_calibration` was not given to be judged on: its labels are used only where they leave no doubt, and
    the user's metric and budgets do not apply to it.
    """

    def __init__(self, context: Context, data: Dataset, work: ModelArtifact, *, is_calibration: bool = False) -> None:
        self.context, self.inference, self._is_calibration = context, Inference(context, data, work), is_calibration
        self.data, self.original, settings = self.inference.data, work.original, context.settings
        self._options = TaskOptions(settings.task, settings.head) if is_calibration else task_options(settings)
        self._measured: dict[bytes, Accuracy] = {}

    @cached_property
    def task(self) -> Task:
        """Refuses labels that cannot be used, and budgets that the metric cannot meet."""
        graph, options = self.inference.graph, self._options
        if self._is_calibration:
            return choose_task(graph, self.data, options, strict=False)
        self.data.check_nothing_unread(graph)
        task = choose_task(graph, self.data, options)
        if self.original is None and not task.metrics:
            raise InputError("A compiled model has no original to compare with. Give evaluation data with labels.")
        if self.context.settings.show_images and task.head is None:
            raise InputError("--show-images draws a detector's boxes, so it needs --head.")
        _check_budgets(self.context.settings, task, self.data)
        return task

    def measure(self, model: bytes, *, compiled: bool = False) -> Accuracy:
        """On the reference kernels' arithmetic or, for a `compiled` model, on the simulator."""
        options, _ = self._options, self.task
        if model not in self._measured:
            key = ("accuracy", model, self.original or b"", self.data.digest, options, self._is_calibration)
            self._measured[model] = (
                self._measure(model, compiled)
                if is_code(options.metric) or is_code(options.head)  # the user may have edited it
                else cached(self.context, Accuracy, key, lambda: self._measure(model, compiled))
            )
        return self._measured[model]

    def allowed_drop(self, model: bytes) -> float | None:
        """How much worse than the original the budgets let a model be, in the metric's unit."""
        settings, accuracy = self.context.settings, self.measure(model)
        limits = [limit for limit in (settings.min_accuracy, settings.max_error) if limit is not None]
        drops = [accuracy.measure.worsening(accuracy.original, limit) for limit in limits]
        return min(drops + ([] if settings.max_accuracy_drop is None else [settings.max_accuracy_drop]), default=None)

    def require_sound_data(self) -> None:
        """Raises now what the gate would say of the data later, so that no long search is wasted on it."""
        assert self.original is not None
        settings, accuracy = self.context.settings, self.measure(self.original)
        shortage = too_few_samples(accuracy, settings.min_accuracy, settings.max_error, settings.max_accuracy_drop)
        for proof, fault in (("data", accuracy.doubt), ("samples", shortage)):
            if fault and proof not in settings.waived:
                raise InputError(fault)

    def record(self, model: bytes, *, compiled: bool = False) -> report.Accuracy:
        accuracy, has_original = self.measure(model, compiled=compiled), self.original is not None
        compared = {name: getattr(accuracy, name) for name in ("drop", "drop_error", "agreement", "snr_db")}
        is_by_class = self.task.part_noun == "class"
        parts = [part for part in accuracy.parts if part.figures[0].drop > 0 or not is_by_class]
        return report.Accuracy(
            **dict(self._figure(Figure(accuracy.measure, accuracy.value, accuracy.original))),
            **(compared if has_original else dict.fromkeys(compared)),
            interval=accuracy.interval,
            samples=accuracy.samples,
            measured_on="simulator" if compiled else "reference kernels",
            data_sha256=self.data.digest,
            task=self.task.name,
            others=tuple(self._figure(figure) for figure in accuracy.figures if figure.metric != accuracy.measure),
            part_noun=self.task.part_noun,
            parts=tuple(
                report.Part(
                    name=self.class_name(part.index) if is_by_class else str(part.index),
                    cases=part.cases,
                    figures=tuple(map(self._figure, part.figures)),
                )
                for part in parts[: _LISTED_PARTS if is_by_class else None]
            ),
        )

    def class_name(self, index: int) -> str:
        names = self.data.class_names
        return names[index] if 0 <= index < len(names) else str(index)

    def _figure(self, figure: Figure) -> report.Figure:
        metric = figure.metric
        return report.Figure(
            metric=metric.name,
            title=metric.title,
            unit=metric.unit,
            higher_is_better=metric.higher_is_better,
            against_labels=metric.against_labels,
            value=figure.value,
            original=None if self.original is None else figure.original,
        )

    def _measure(self, model: bytes, compiled: bool) -> Accuracy:
        try:
            return self._compare(model, compiled, self._truths())
        except InputError:
            if not (self._is_calibration and self.task.metrics):
                raise
        return self._compare(model, compiled, repeat(None))  # its labels may well be for another model

    def _compare(self, model: bytes, compiled: bool, truths: Iterator[Truth]) -> Accuracy:
        log.info(
            "Measuring %s on %s samples", "fidelity" if self._is_calibration else "accuracy", f"{len(self.data):,}"
        )
        inference, comparison = self.inference, Comparison(self.task)
        is_original = model == self.original
        ours = inference.original_outputs() if is_original else inference.outputs(model, compiled=compiled)
        theirs = repeat(None) if is_original or self.original is None else inference.original_outputs()
        inputs = inference.inputs() if self.task.needs_inputs else repeat([])
        for outputs, original, truth, fed in zip(ours, theirs, truths, inputs, strict=False):
            comparison.add(outputs, original or outputs, truth, fed)
        return comparison.accuracy()

    def _truths(self) -> Iterator[Truth]:
        data, size = self.data, self.inference.batch_size
        if not self.task.metrics:
            return repeat(None)
        if isinstance(self.task, Custom) and (labels := data.labels) is not None:
            return iter(np.split(labels, range(size, len(labels), size)))
        return data.truths(self.inference.graph.inputs[0], size)


def _check_budgets(settings: Settings, task: Task, data: Dataset) -> None:
    for name in ("min_accuracy", "max_error", "max_accuracy_drop"):
        option, limit = f"--{name.replace('_', '-')}", getattr(settings, name)
        if limit is None:
            continue
        if not task.metrics and name != "max_accuracy_drop":
            raise InputError(
                f"{option} needs labels, and {data.path} has none: closeness to the original is not accuracy. "
                "Add labels, or limit the loss of closeness with --max-accuracy-drop."
            )
        try:
            check_limit(name, limit, task.chosen or (*task.metrics, SIGNAL)[0])
        except ValueError as error:
            raise InputError(f"{option}: {error}.") from None

"""Which task a model has: the one that the user named, or the only one that its outputs and the labels allow."""

import math
from dataclasses import dataclass, replace

import numpy as np

from npu_core.data import Dataset
from npu_core.data.geometry import image_layout
from npu_core.data.labels import is_one_hot, is_whole
from npu_core.graph import Array, Graph
from npu_core.support.errors import InputError
from npu_core.support.metrics import LABELLED
from npu_core.support.task_names import HEADS
from npu_core.tasks.anomaly import Anomaly
from npu_core.tasks.classify import Classify
from npu_core.tasks.custom import Custom
from npu_core.tasks.decisions import Decoder
from npu_core.tasks.detect import Detect
from npu_core.tasks.heads import open_head
from npu_core.tasks.heads.ssd import postprocess_of
from npu_core.tasks.multilabel import MultiLabel
from npu_core.tasks.outputs import Output, describe_outputs, listed, without_ones
from npu_core.tasks.regress import Regress
from npu_core.tasks.segment import Segment
from npu_core.tasks.task import Task
from npu_core.tasks.user_code import UserFunction, is_code


@dataclass(frozen=True)
class TaskOptions:
    """The values of `--task`, `--head` and `--metric`."""

    task: str | None = None
    head: str | None = None
    metric: str | None = None


def choose_task(graph: Graph, data: Dataset | None, options: TaskOptions, *, strict: bool = True) -> Task:
    """The task of the model as it was given. Labels that it cannot use, or that leave a doubt, are refused.

    Without `strict`, as for calibration data, such labels are left out, and the task then has no `metrics`.
    """
    if options.head and options.task not in (None, "detect"):
        raise InputError(f"--head decodes a detector's outputs, so it has no effect with --task {options.task}.")
    if options.metric and is_code(options.metric):
        is_classifier = options.task == "classify" or describe_outputs(graph)[0].kind == "softmax"
        known = choose_task(graph, data if is_classifier else None, replace(options, metric=None), strict=False)
        return Custom(UserFunction(options.metric, "--metric"), known)
    unlabelled, labelled = _Chooser(graph, None, options), _Chooser(graph, data, options, strict)
    try:
        task = labelled.task()
    except InputError:
        if strict or not labelled.has_labels:
            raise
        labelled, task = unlabelled, unlabelled.task()
    if not labelled.has_labels:
        task.metrics = ()
    if options.metric and (task.metrics or (strict and data is not None)):
        task.chosen = LABELLED[options.metric]
        if task.chosen not in task.metrics:
            offered = (
                f"Its metrics are {', '.join(m.name for m in task.metrics)}." if task.metrics else "It needs labels."
            )
            raise InputError(f"--metric {options.metric} cannot be measured on this model and data. {offered}")
    return task


class _Chooser:
    def __init__(self, graph: Graph, data: Dataset | None, options: TaskOptions, strict: bool = True) -> None:
        self.strict = strict
        self.graph, self.data, self.options, self.outputs = graph, data, options, describe_outputs(graph)
        self.annotation = data.annotation if data else None
        self.has_labels = data is not None and data.has_labels

    @property
    def targets(self) -> Array | None:
        return self.data.targets if self.data and not self.annotation else None

    def task(self) -> Task:
        name = self.options.task or ("detect" if self.options.head else self._inferred())
        if name is None:
            return Task(self.outputs)
        if self.annotation and name != {"boxes": "detect", "masks": "segment"}[self.annotation]:
            raise self._unsuited(name)
        task: Task = getattr(self, f"_{name}")()
        return task

    def _inferred(self) -> str | None:
        first, targets = self.outputs[0], self.targets
        if self.annotation or postprocess_of(self.graph):
            return "segment" if self.annotation == "masks" else "detect"
        is_single, takes_images = len(self.outputs) == 1, len(self.graph.inputs[0].shape) == 4
        if targets is None:
            is_map = takes_images and len(first.axes) == 3
            is_choice = is_single and first.kind == "softmax" and (is_map or len(first.axes) == 1)
            return ("segment" if is_map else "classify") if is_choice else None
        axes, whole = without_ones(targets.shape[1:]), is_whole(targets)
        choice = "segment" if len(axes) >= 2 and takes_images else "classify"
        if is_single and math.prod(axes) != first.size and whole:
            if len(axes) == 0 and self._is_autoencoder and not first.is_probability and targets.max() <= 1:
                raise self._doubt("classes, or the reconstruction of an autoencoder", "classify", "anomaly")
            return choice
        if is_single and first.kind == "index":
            return choice
        if math.prod(axes) != sum(output.size for output in self.outputs):
            raise self._unsuited(None)
        if not is_single:
            return "regress"
        is_yes_or_no = whole and targets.min() >= 0 and targets.max() <= 1
        if first.kind == "softmax" or (first.kind == "sigmoid" and (is_yes_or_no or whole)):
            return choice if len(axes) >= 3 or first.kind == "sigmoid" else "classify"
        if len(axes) == 1 and is_one_hot(targets.reshape(len(targets), -1)):
            return "classify"
        if is_yes_or_no:
            raise self._doubt("logits, quantities or anomaly scores", choice, "regress", "anomaly")
        if first.kind == "sigmoid" or (len(axes) == 1 and np.allclose(targets.reshape(len(targets), -1).sum(1), 1)):
            raise self._doubt("scores for classes, or quantities", choice, "regress")
        return "regress"

    @property
    def _is_autoencoder(self) -> bool:
        return len(self.outputs) == 1 and self.outputs[0].size == self.graph.inputs[0].size

    def _only_output(self, name: str) -> Output:
        if len(self.outputs) != 1:
            raise self._unsuited(name)
        return self.outputs[0]

    def _classify(self) -> Task:
        output, targets = self._only_output("classify"), self.targets
        scores = 1 if output.kind == "index" else (output.axes or (1,))[-1]
        if targets is None or self.data is None:
            return Classify(Decoder(output, scores))
        axes, rows = without_ones(targets.shape[1:]), targets.reshape(len(targets), -1)
        if axes == output.axes and scores > 1:
            if targets.min() < 0 or targets.max() > 1:
                raise self._unsuited("classify")
            sums_to_one = np.allclose(rows.reshape(-1, scores).sum(axis=1), 1, atol=0.02)
            return Classify(Decoder(output, scores)) if sums_to_one else MultiLabel(output)
        if output.size == 1 and len(axes) == 1 and is_one_hot(rows):
            return Classify(Decoder(output, 1))
        is_soft = output.size == 1 and output.kind != "index" and 0 <= targets.min() <= targets.max() <= 1
        positions = (output.axes[:-1], output.axes[1:]) if scores > 1 else (output.axes,)
        if not (is_whole(targets) or is_soft) or axes not in positions:
            raise self._unsuited("classify")
        channels_first = scores > 1 and axes != output.axes[:-1]
        decoder = Decoder(output, output.axes[0] if channels_first else scores, channels_first)
        if decoder.classes and not axes:
            self.data.check_classes(decoder.classes)
        return Classify(decoder)

    def _segment(self) -> Task:
        output, targets = self._only_output("segment"), self.targets
        axes, layout = output.axes, image_layout(self.graph.inputs[0].shape)
        labelled = None if targets is None else without_ones(targets.shape[1:])
        if len(axes) not in (2, 2 if output.kind == "index" else 3) or (
            labelled is not None and len(labelled) != 2 and labelled != axes
        ):
            raise self._unsuited("segment")
        if len(axes) == 2:
            return Segment(Decoder(output, 1), (axes[0], axes[1]))
        height, width = (layout.height, layout.width) if layout else (labelled or axes)[:2]
        skews = [abs(math.log(rows * width / (columns * height))) for rows, columns in (axes[:2], axes[1:])]
        if skews[1] < skews[0] - 1e-9:
            return Segment(Decoder(output, axes[0], channels_first=True), (axes[1], axes[2]))
        return Segment(Decoder(output, axes[2]), (axes[0], axes[1]))

    def _regress(self) -> Task:
        targets = self.targets
        if targets is None:
            return Regress(self.outputs)
        axes, size = without_ones(targets.shape[1:]), sum(output.size for output in self.outputs)
        if math.prod(axes) != size or (len(axes) > 1 and len(self.outputs) == 1 and axes != self.outputs[0].axes):
            raise self._unsuited("regress")
        return Regress(self.outputs)

    def _anomaly(self) -> Task:
        output, targets = self._only_output("anomaly"), self.targets
        is_yes_or_no = targets is None or (targets.size == len(targets) and np.isin(targets, (0, 1)).all())
        if not (is_yes_or_no and (output.size == 1 or self._is_autoencoder)):
            raise self._unsuited("anomaly")
        return Anomaly(output)

    def _detect(self) -> Task:
        head, targets = self.options.head or ("ssd" if postprocess_of(self.graph) else None), self.targets
        if head is None:
            raise InputError(
                f"Say how the detector's outputs, {listed(self.outputs)}, decode: "
                f"--head {'|'.join(HEADS)}, or your own function as FILE.py:FUNCTION."
            )
        if targets is not None and (targets.ndim != 3 or targets.shape[2] != 5 or targets[..., 1:].max() > 1.5):
            raise self._unsuited("detect")
        task = Detect(self.outputs, open_head(head, self.graph))
        if self.data and self.has_labels and task.head.classes:
            named = len(self.data.class_names) or task.head.classes
            if named > task.head.classes or (named < task.head.classes and not self.strict):
                raise InputError(
                    f"{self.data.path} has {named} classes, but --head {head} finds {task.head.classes} in the model's "
                    f"outputs, {listed(self.outputs)}. Check --head, and that the data is labelled as the model's was."
                )
        return task

    def _labels(self) -> str:
        assert self.data is not None
        if (targets := self.targets) is None:
            return f"The labels of {self.data.path} are {self.annotation}"
        spread = f"from {targets.min():.4g} to {targets.max():.4g}" if targets.dtype != bool else "true or false"
        return f"The labels of {self.data.path} have shape {list(targets.shape)}, with values {spread}"

    def _unsuited(self, name: str | None) -> InputError:
        needs = f"--task {name} takes {_NEEDS[name]}. " if name else ""
        facts = f"{self._labels()}, and the" if self.has_labels else "The"
        return InputError(
            f"{facts} model's outputs have shape {listed(self.outputs)}. {needs}"
            "Name the right --task, or judge the model with your own --metric FILE.py:FUNCTION."
        )

    def _doubt(self, meanings: str, *tasks: str) -> InputError:
        return InputError(
            f"{self._labels()}, so the model's outputs, {listed(self.outputs)}, could be {meanings}. "
            f"Say which with --task {'|'.join(tasks)}."
        )


_NEEDS = {
    "classify": "one output of scores, and labels that are class indices, one-hot rows, or a 0 or 1 for each label",
    "segment": "one output that is a map of scores or of classes, and a mask of class indices for each sample",
    "regress": "a target for each value of the outputs",
    "anomaly": "one score or an autoencoder's reconstruction, and labels that are 1 for abnormal and 0 for normal",
    "detect": "a data.yaml, COCO JSON, or for each image rows of class, centre and size as shares of the input",
}

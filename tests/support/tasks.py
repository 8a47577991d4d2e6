"""Graphs that only have the inputs and outputs of each task, and labelled data for them."""

import numpy as np

from npu_core.data import open_dataset
from npu_core.graph import Graph, Operator, Tensor
from npu_core.tasks import TaskOptions, choose_task, measure_accuracy


def real(name, shape):
    return Tensor(name, tuple(shape), np.dtype(np.float32))


def graph_of(*shapes, last="FULLY_CONNECTED", input_shape=(1, 64, 64, 3)):
    """Each output comes from an operator of the kind `last`."""
    x, outputs = real("x", input_shape), [real(f"y{index}", shape) for index, shape in enumerate(shapes)]
    return Graph([x], outputs, [Operator(last, [x], [output]) for output in outputs])


def task_for(folder, graph, labels=None, **options):
    if labels is None:
        return choose_task(graph, None, TaskOptions(**options))
    np.savez(folder / "labelled.npz", x=np.zeros((len(labels), 2)), y=labels)
    return choose_task(graph, open_dataset(folder / "labelled.npz"), TaskOptions(**options))


def measured(folder, ours, original=None, labels=None, last="FULLY_CONNECTED", **options):
    """Of a model with one output, whose batch axis of one is added here."""
    ours, original = (np.asarray(v, np.float32)[:, None] for v in (ours, ours if original is None else original))
    task = task_for(folder, graph_of(ours.shape[1:], last=last), labels, **options)
    return measure_accuracy(task, [ours], [original], labels)


def figures(accuracy):
    return {figure.metric.name: figure.value for figure in accuracy.figures}

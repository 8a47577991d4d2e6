import numpy as np
import pytest

from npu_core.support.errors import InputError
from npu_core.support.task_names import HEADS, TASKS
from npu_core.tasks import measure_accuracy
from tests.support.tasks import graph_of, task_for

SHAPES = [(), (1,), (1, 1), (1, 2), (1, 7), (1, 5, 7), (1, 7, 30), (1, 4, 4), (1, 4, 4, 1), (1, 4, 4, 3), (1, 3, 4, 4)]
ENDS = ["FULLY_CONNECTED", "SOFTMAX", "LOGISTIC", "CONCATENATION", "CUSTOM"]


def labels_for(random, count, output):
    shape = (count, *[(), (1,), output, output[1:], output[1:-1], output[2:], (3,), (2, 5)][random.integers(8)])
    makers = [
        lambda: None,
        lambda: random.integers(0, 2, shape).astype(bool),
        lambda: random.integers(0, random.choice([1, 2, 3, 300]), shape).astype(random.choice(["u1", "i8", "f2"])),
        lambda: random.integers(-1, 2, shape),
        lambda: random.random(shape),
        lambda: random.normal(size=shape),
        lambda: np.eye(shape[-1])[random.integers(0, shape[-1], shape[:-1])] if len(shape) > 1 else None,
    ]
    return makers[random.integers(len(makers))]()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(4))
def test_any_outputs_and_labels_are_measured_or_refused_and_a_model_equals_itself(tmp_path, seed):
    random, measured = np.random.default_rng(seed), 0
    for _ in range(150):
        shapes = [SHAPES[index] for index in random.integers(len(SHAPES), size=random.choice([1, 1, 1, 2]))]
        count, name = random.choice([1, 2, 12]), random.choice([None, None, None, *TASKS])
        graph = graph_of(*shapes, last=random.choice(ENDS), input_shape=(1, 4, 4, 3))
        for tensor in graph.outputs if (is_integer := random.random() < 0.2) else ():
            tensor.dtype = np.dtype(random.choice(["i1", "i4"]))
        labels, head = labels_for(random, count, shapes[0]), random.choice(list(HEADS)) if name == "detect" else None
        outputs, x = [random.random((count, *shape), np.float32) for shape in shapes], random.random((count, 4, 4, 3))
        outputs = [(3 * values).round() for values in outputs] if is_integer else outputs
        try:
            task = task_for(tmp_path, graph, labels, task=name, head=head)
            accuracy = measure_accuracy(task, outputs, outputs, labels, [x])
        except InputError:
            continue
        assert (accuracy.drop, accuracy.fidelity.value) == (0, 100)
        assert accuracy.against_labels == (labels is not None)
        measured += 1
    assert measured > 20


def test_a_compiled_graphs_scores_need_no_scale(tmp_path):
    graph, labels = graph_of((1, 4), last="CUSTOM"), np.arange(40) % 4
    graph.outputs[0].dtype, scores = np.dtype(np.int8), [100 * np.eye(4)[labels][:, None]]
    assert measure_accuracy(task_for(tmp_path, graph, labels), scores, scores, labels).value == 100

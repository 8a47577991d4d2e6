import numpy as np
import pytest
from scipy.special import expit

from npu_core.compress.parameters import DEFAULTS
from npu_core.compress.train.augment import Augmentation
from npu_core.compress.train.detection_loss import DetectionDivergence
from npu_core.compress.train.losses import MeanDivergence, NoiseOverSignal, SoftmaxDivergence
from npu_core.graph import Tensor, read_model
from npu_core.tasks import TaskOptions, choose_task
from npu_core.tasks.heads import OutputPart
from tests.support.builder import GraphBuilder


def detections(random):
    """Four pictures of 30 cells and three classes, of which only the first cells hold objects."""
    logits = random.normal(-9, 1, (4, 3, 30))
    logits[:, :, :3] += 8
    table = np.concatenate([random.uniform(0.2, 0.6, (4, 4, 30)), expit(logits)], axis=1)[:, None].astype("f")
    return DetectionDivergence.fitted(
        OutputPart(0, 1, 0, 4, "boxes"), OutputPart(0, 1, 4, 7, "scores"), [table], DEFAULTS
    ), [table]


def quantities(random):
    values = (random.normal(size=(4, 1, 3)) * [1, 10, 100]).astype("f")
    return NoiseOverSignal.fitted(values, Tensor("y", (1, 3), np.dtype("f")), by_value=True), [values]


def both(random):
    (first, values), logits = quantities(random), random.normal(size=(4, 1, 5)).astype("f")
    return MeanDivergence((first, SoftmaxDivergence.fitted(logits, 1, 2))), [*values, logits]


@pytest.mark.parametrize("make", [detections, quantities, both])
def test_gradients_and_probes_agree_with_the_loss(make):
    random = np.random.default_rng(0)
    loss, targets = make(random)
    changes = [(0.05 * y * random.normal(size=y.shape)).astype("f") for y in targets]
    value, gradients = loss.compare([y + change for y, change in zip(targets, changes, strict=True)], targets)

    def along(vectors):
        return sum(map(np.vdot, vectors, changes))

    assert loss.compare(targets, targets)[0] == pytest.approx(0, abs=1e-6)
    assert along(gradients) / 2 == pytest.approx(value, rel=0.1)
    assert np.mean([along(loss.probes(targets, random)) ** 2 for _ in range(400)]) / 2 == pytest.approx(value, rel=0.25)


def test_only_the_boxes_of_objects_matter():
    loss, (table,) = detections(np.random.default_rng(0))
    objects, background = table.copy(), table.copy()
    objects[:, :, :2, :3] += 0.05
    background[:, :, :2, 3:] += 0.05
    assert loss.compare([background], [table])[0] < loss.compare([objects], [table])[0] / 50


@pytest.mark.parametrize(
    ("task", "kind"), [("classify", SoftmaxDivergence), ("regress", NoiseOverSignal), (None, NoiseOverSignal)]
)
def test_only_the_task_makes_a_vector_class_scores(task, kind, studied):
    builder = GraphBuilder()
    model = builder.build(builder.dense(builder.input((1, 12)), 4))
    teacher = studied(model, choose_task(read_model(model).graph, None, TaskOptions(task))).teacher
    assert isinstance(teacher.divergence, kind)
    assert (teacher.points_per_nat() is not None) == (task == "classify")


def test_a_zoomed_picture_stays_a_picture():
    tensor, random = Tensor("x", (1, 128, 128, 1), np.dtype("f")), np.random.default_rng(0)
    ramp = np.broadcast_to(np.arange(128, dtype="f")[:, None, None], (16, *tensor.shape))
    (found,) = Augmentation(0, 1e-3, 1.4).apply([ramp], [ramp], [tensor], random)
    slopes = found[:, 0, 65, 0, 0] - found[:, 0, 64, 0, 0]
    assert 0 <= found.min() < found.max() <= 127
    assert 1 / 1.41 < slopes.min() < 0.9 < 1.1 < slopes.max() < 1.41


@pytest.mark.parametrize(("classes", "temperature"), [(4, 2), (300, 1)])
def test_many_classes_are_not_softened(classes, temperature, studied):
    builder = GraphBuilder()
    model = builder.build(builder.unary("SOFTMAX", builder.dense(builder.input((1, 12)), classes)))
    assert studied(model).teacher.divergence.temperature == temperature

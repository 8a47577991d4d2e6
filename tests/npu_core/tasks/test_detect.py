import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from npu_core.data import Preprocessing, open_dataset
from npu_core.data.annotations import Boxes, corners_of
from npu_core.graph import Graph, Operator, read_model
from npu_core.graph.reference import ReferenceRunner
from npu_core.support.errors import InputError
from npu_core.support.task_names import HEADS
from npu_core.tasks import TaskOptions, choose_task, measure_accuracy, measure_fidelity
from npu_core.tasks.average_precision import PrecisionTable, match, overlaps
from npu_core.tasks.heads import open_head
from npu_core.tasks.heads.head import best_first
from tests.support.corpus import corpus_file
from tests.support.tasks import figures, graph_of, real, task_for

SIZE, CLASSES = 64, 3
CELLS = np.array([(x, y, s) for s in (8, 16, 32) for y in range(SIZE // s) for x in range(SIZE // s)])


@pytest.mark.parametrize("seed", range(4))
def test_average_precision_is_that_of_pycocotools(seed):
    random, images, annotations, results = np.random.default_rng(seed), [], [], []
    for image in range(25):
        boxes = np.c_[random.random((count := random.integers(0, 7), 2)), 0.05 + 0.4 * random.random((count, 2))]
        truth = Boxes.of(corners_of(boxes), random.integers(0, 4, count), crowds=random.random(count) < 0.15)
        guesses = np.r_[boxes, boxes, random.random((4, 4))] + 0.02 * random.random((2 * count + 4, 4))
        classes = np.r_[truth.classes, truth.classes, random.integers(0, 5, 4)]
        found = best_first(Boxes.of(corners_of(guesses), classes, random.random(len(classes)).round(1)))
        images.append(match(found, truth, overlaps(found, truth)))
        for entries, each in ((annotations, truth), (results, found)):
            for (x, y, right, bottom), *rest in zip(each.corners, each.classes, each.scores, each.crowds, strict=True):
                entry = dict(zip(("category_id", "score", "iscrowd"), (value.item() for value in rest), strict=True))
                box = {"bbox": [x, y, right - x, bottom - y], "area": 1}
                entries.append({"id": len(entries) + 1, "image_id": image, **box, **entry})
    coco = COCO()
    listed = {"images": [{"id": i} for i in range(25)], "categories": [{"id": i} for i in range(5)], "info": {}}
    coco.dataset = {"annotations": annotations, **listed}
    coco.createIndex()
    oracle = COCOeval(coco, coco.loadRes(results), "bbox")
    for step in (oracle.evaluate, oracle.accumulate, oracle.summarize):
        step()
    table = PrecisionTable(images).by_class(np.ones(25))
    assert (table.mean(), table[:, 0].mean()) == pytest.approx(100 * oracle.stats[:2], abs=1e-6)
    weights = np.bincount(random.integers(0, 25, 25), minlength=25)
    repeated = PrecisionTable([images[index] for index in np.repeat(np.arange(25), weights)])
    assert np.nanmean(PrecisionTable(images).by_class(weights)) == pytest.approx(
        repeated.by_class(np.ones(25)).mean(), abs=1
    )


def scene(images=12):
    """One object in each image, and a table of decoded candidates, in pixels, that finds it twice."""
    random = np.random.default_rng(0)
    truth = np.c_[
        np.arange(images) % CLASSES, random.uniform(0.3, 0.7, (images, 2)), random.uniform(0.2, 0.4, (images, 2))
    ]
    table = np.zeros((images, 1, len(CELLS), 4 + CLASSES))
    table[..., :2], table[..., 2:4] = (CELLS[:, :2] + 0.5) * CELLS[:, 2:], 5
    for rows, (label, *box) in zip(table[:, 0], truth, strict=True):
        rows[[9, 10], :4], rows[[9, 10], 4 + int(label)] = np.array(box) * SIZE, (0.9, 0.8)
    return truth[:, None], table


def with_objectness(table, unit=1):
    best = table[..., 4:].max(axis=-1, keepdims=True)
    return np.concatenate([table[..., :4], unit * best, unit * (table[..., 4:] > 0)], axis=-1)


def undecoded(table):
    offsets, sizes = table[..., :2] / CELLS[:, 2:] - CELLS[:, :2], np.log(table[..., 2:4] / CELLS[:, 2:])
    return np.concatenate([offsets, sizes, table[..., 4:]], axis=-1)


SHARES = np.r_[[1 / SIZE] * 4, [1] * CLASSES]
LAYOUTS = {
    "yolov8 in pixels": lambda t: [t.swapaxes(2, 3)],
    "yolov8 in shares": lambda t: [t * SHARES],
    "yolo11 with scores first": lambda t: [t[..., 4:], (t * SHARES)[..., :4].swapaxes(2, 3)],
    "yolov8 with logits": lambda t: [t[..., :4], np.where(t[..., 4:], 3 * t[..., 4:], -12)],
    "yolov5 in shares": lambda t: [np.tile(with_objectness(t * SHARES), (3, 1))],
    "swift-yolo in per cent": lambda t: [np.tile(with_objectness(t, 100), (3, 1))],
    "yolox raw": lambda t: [with_objectness(undecoded(t))],
    "yolox decoded": lambda t: [with_objectness(t)],
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_dense_head_finds_each_object_once(tmp_path, layout):
    truth, table = scene()
    outputs = LAYOUTS[layout](table)
    task = task_for(tmp_path, graph_of(*(output.shape[1:] for output in outputs)), truth, head=layout.split()[0])
    assert figures(measure_accuracy(task, outputs, outputs, truth)) == {"map50_95": 100, "map50": 100, "f1": 100}
    assert task.head.classes == CLASSES


def test_a_head_with_more_columns_than_candidates_is_read_the_right_way_round():
    head = open_head("yolov8", graph_of((1, 104, len(CELLS))))
    assert [(part.axis, part.start, part.stop, part.role) for part in head.parts] == [
        (1, 0, 4, "boxes"),
        (1, 4, 104, "scores"),
    ]


def test_detection_postprocess_needs_no_head_and_may_have_its_outputs_in_any_order(tmp_path):
    truth, x = scene()[0], real("x", (1, SIZE, SIZE, 3))
    ends = [real(name, ()) for name in ("boxes", "classes", "scores", "count")]
    graph = Graph([x], ends[::-1], [Operator("CUSTOM", [x], ends, custom_code="TFLite_Detection_PostProcess")])
    boxes = corners_of(truth[..., 1:])[..., [1, 0, 3, 2]].repeat(2, axis=1)
    outputs = [np.ones((12, 1)), np.tile([0.6, 0.9], (12, 1)), truth[..., 0].repeat(2, axis=1), boxes]
    assert measure_accuracy(task_for(tmp_path, graph, truth), outputs, outputs, truth).value == 100


def test_fomo_is_judged_by_its_centres(tmp_path):
    truth, cells = scene()[0], np.zeros((12, 8, 8), int)
    for grid, (label, x, y, *_) in zip(cells[:9], truth[:, 0], strict=False):
        grid[int(8 * y), int(8 * x) : int(8 * x) + 2] = label + 1
    outputs = [np.eye(1 + CLASSES)[cells][:, None]]
    task = task_for(tmp_path, graph_of((1, 8, 8, 1 + CLASSES), last="SOFTMAX"), truth, head="fomo")
    accuracy = measure_accuracy(task, outputs, outputs, truth)
    assert (accuracy.metric, accuracy.value) == ("f1", pytest.approx(200 * 9 / (9 + 12)))


def test_the_users_own_decoder(tmp_path):
    truth = scene()[0]
    outputs = [np.concatenate([SIZE * corners_of(truth[..., 1:]), np.ones((12, 1, 1)), truth[..., :1]], axis=2)]
    (tmp_path / "mine.py").write_text(
        "def rows(outputs):\n    return outputs[0]\ndef short(outputs):\n    return [[1]]"
    )
    good, bad = (task_for(tmp_path, graph_of((1, 6)), truth, head=f"{tmp_path}/mine.py:{f}") for f in ("rows", "short"))
    assert measure_accuracy(good, outputs, outputs, truth).value == 100
    with pytest.raises(InputError, match="rows of left, top"):
        measure_accuracy(bad, outputs, outputs, truth)


def test_without_labels_detections_that_are_lost_or_faint_are_seen(tmp_path):
    table = scene(60)[1]
    task, lost = task_for(tmp_path, graph_of(table.shape[1:]), head="yolov8"), table.copy()
    lost[4:, ..., 4:] = 0
    accuracy = measure_accuracy(task, [lost], [table])
    assert (accuracy.metric, accuracy.percent, accuracy.value < 8) == ("detections", None, True)
    assert measure_fidelity(task, [table * np.r_[[1] * 4, [0.2] * CLASSES]], [table]).is_ruined
    assert measure_fidelity(task, [table * np.r_[[1] * 4, [0.9] * CLASSES]], [table]).value == 100


def test_a_detector_that_finds_nothing_is_doubted_with_labels_or_without(tmp_path):
    truth, table = scene(40)
    table[..., 4:] = 0
    task = task_for(tmp_path, graph_of(table.shape[1:]), truth, head="yolov8")
    assert "next to nothing" in measure_accuracy(task, [table], [table], truth).doubt
    assert "finds 0 objects in 40 images" in measure_accuracy(task, [table], [table]).doubt


@pytest.mark.parametrize("name", HEADS)
def test_each_head_refuses_outputs_that_it_cannot_decode(name):
    with pytest.raises(InputError, match=r"decodes .* outputs are \[1, 6, 6, 18\], \[1, 12, 12, 18\]"):
        open_head(name, graph_of((1, 6, 6, 18), (1, 12, 12, 18)))


@pytest.mark.integration
def test_yolov8n_has_the_same_map_from_each_form_of_coco():
    model = corpus_file("models/yolov8n_192.tflite").read_bytes()
    graph, folder, found = read_model(model).graph, corpus_file("data/coco/data.yaml").parent, []
    forms = ("data.yaml", "annotations/instances_val.json", "images/val")
    sets = [open_dataset(folder / form, Preprocessing(1 / 255, resize="letterbox")) for form in forms]
    stored = ReferenceRunner(model, optimised=True).run(sets[0].arrays(graph.inputs))
    outputs = [tensor.dequantise(values) for tensor, values in zip(graph.outputs, stored, strict=True)]
    for data in sets:
        task = choose_task(graph, data, TaskOptions(head="yolov8"))
        found.append(measure_accuracy(task, outputs, outputs, next(data.truths(graph.inputs[0], len(data)))).value)
    assert found == pytest.approx([18.6] * 3, abs=0.3) and np.ptp(found) < 0.01

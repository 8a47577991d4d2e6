import json

import numpy as np
import pytest
from PIL import Image

from npu_core.data import DataOptions, Preprocessing, open_dataset
from npu_core.support.errors import InputError
from tests.support.tasks import graph_of, real

INPUT = real("image", (1, 32, 32, 3))
BOX = "1 0.5 0.5 0.25 0.5\n"
"""Of the white rectangle that `photograph` draws."""


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode())
    return path


def photograph(path, turned=False, mode="RGB"):
    pixels, tag = np.zeros((64, 128), np.uint8), Image.Exif()
    pixels[16:48, 48:80], tag[0x112] = 255, 6 if turned else 1
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.rot90(pixels) if turned else pixels).convert(mode).save(path, "PNG", exif=tag)


def ultralytics(root, text="train: images/train\nval: images/val\nnames: [no, cat]", layout="{kind}/{split}", **more):
    for split, count in (("train", 3), ("val", 2)):
        for index in range(count):
            photograph(root / layout.format(kind="images", split=split) / f"{index}.png", **more)
        write(root / layout.format(kind="labels", split=split) / "0.txt", BOX)
    return write(root / "data.yaml", text)


def first_boxes(data):
    return next(data.truths(INPUT, 8))[0]


@pytest.mark.parametrize("turned", [False, True])
@pytest.mark.parametrize("resize", ["stretch", "crop", "letterbox"])
def test_boxes_and_masks_follow_their_image(tmp_path, resize, turned):
    data = open_dataset(ultralytics(tmp_path / "boxes", turned=turned), Preprocessing(resize=resize))
    image = data.arrays([INPUT])[0][0, 0, ..., 0]
    rows, columns = np.nonzero(image > 127)
    assert 32 * first_boxes(data).corners[0] == pytest.approx([columns[0], rows[0], columns[-1] + 1, rows[-1] + 1])
    assert (image[0, 0] == 114) == (resize == "letterbox")
    photograph(tmp_path / "maps/images/a.jpg", turned)
    photograph(tmp_path / "maps/masks/a_mask.png", mode="L")
    mask = first_boxes(open_dataset(tmp_path / "maps", Preprocessing(resize=resize)))
    assert np.array_equal(mask == 1, image > 127) and np.array_equal(mask == -1, image == 114)


@pytest.mark.parametrize(
    ("text", "layout"),
    [
        ("path: /another/machine\ntrain: images/train\nval: images/val\nnames:\n  0: no\n  1: cat", "{kind}/{split}"),
        ("train: ../train/images\nval: ../val/images\nnc: 2\nnames: ['no', 'cat']", "{split}/{kind}"),
        ("\ufeffpath: set\r\ntrain: images\\train\r\nval: [images/val]\r\nnames: [no, cat]", "set/{kind}/{split}"),
    ],
)
def test_a_data_yaml_gives_train_to_calibration_and_val_to_evaluation(tmp_path, text, layout):
    path = ultralytics(tmp_path, text, layout)
    for given in (path, tmp_path):
        calibration, evaluation = (open_dataset(given, 1, DataOptions(role)) for role in ("calibration", "evaluation"))
        assert (len(calibration), len(evaluation), evaluation.class_names) == (3, 2, ("no", "cat"))
        assert [boxes.classes.tolist() for boxes in next(evaluation.truths(INPUT, 8))] == [[1], []]


def test_a_list_of_images_an_outline_and_the_models_own_order_of_classes(tmp_path):
    path = ultralytics(tmp_path, "val: val.txt\nnames: [dog, cat]")
    write(tmp_path / "val.txt", "./images/val/0.png\n\n")
    write(tmp_path / "labels/val/0.txt", "1 0.375 0.25 0.625 0.3 0.5 0.75\r\n")
    boxes = first_boxes(open_dataset(path, 1, DataOptions(class_names=("Cat", "bird", "dog"))))
    assert (boxes.corners.tolist(), boxes.classes.tolist()) == ([[0.375, 0.25, 0.625, 0.75]], [0])


def test_the_digest_follows_the_labels_and_the_preprocessing_but_not_the_path(tmp_path):
    first, second = ultralytics(tmp_path / "a"), ultralytics(tmp_path / "b")
    digest = open_dataset(first).digest
    assert digest == open_dataset(second).digest != open_dataset(first, Preprocessing(resize="crop")).digest
    write(tmp_path / "b/labels/val/1.txt", BOX)
    assert digest != open_dataset(second).digest


@pytest.mark.parametrize(
    ("line", "message"),
    [("1 64 32 32 32", "shares"), ("2 .5 .5 .1 .1", "below 2"), ("1 .5 .5 .1 .1 .9", "6 values"), ("1 0,5", "0,5")],
)
def test_a_faulty_label_is_refused_with_its_line(tmp_path, line, message):
    path = ultralytics(tmp_path)
    write(tmp_path / "labels/val/0.txt", BOX + line)
    with pytest.raises(InputError, match=rf"Line 2 of .*0\.txt .*{message}"):
        first_boxes(open_dataset(path))


def coco(categories):
    image = {"id": 7, "file_name": "0.png", "width": 128, "height": 64}
    annotation = {"id": 1, "image_id": 7, "category_id": 17, "bbox": [48, 16, 32, 32]}
    return json.dumps({"images": [image], "annotations": [annotation], "categories": categories})


@pytest.mark.parametrize(
    ("file", "images", "given"),
    [
        ("annotations/instances_val2017.json", "val2017", "annotations/instances_val2017.json"),
        ("annotations/instances_val.json", "images/val", "."),
        ("valid/_annotations.coco.json", "valid", "."),
        ("artifact", "images", "artifact"),
    ],
)
def test_coco_json_finds_its_images_and_counts_its_classes_from_zero(tmp_path, file, images, given):
    animals = [{"id": key, "name": name, "supercategory": "pets"} for key, name in ((17, "cat"), (3, "dog"))]
    write(tmp_path / file, coco([{"id": 0, "name": "pets", "supercategory": "none"}, *animals]))
    photograph(tmp_path / images / "0.png")
    boxes = first_boxes(open_dataset(tmp_path / given))
    assert (boxes.corners.tolist(), boxes.classes.tolist()) == ([[0.375, 0.25, 0.625, 0.75]], [1])
    named = open_dataset(tmp_path / given, 1, DataOptions(class_names=("???", "???", "cat")))
    assert first_boxes(named).classes.tolist() == [2]


@pytest.mark.parametrize("name", ["labels.csv", "0.xml", "../annotations/0.xml"])
def test_labels_that_cannot_be_read_are_not_passed_over(tmp_path, name):
    photograph(tmp_path / "images/0.png")
    write((tmp_path / "images" / name).resolve(), "0.png,cat")
    with pytest.raises(InputError, match="may hold labels"):
        open_dataset(tmp_path / "images").check_nothing_unread(graph_of((1, 2)))


def test_missing_labels_and_masks_are_refused(tmp_path):
    path = ultralytics(tmp_path / "boxes")
    (tmp_path / "boxes/labels/val/0.txt").unlink()
    with pytest.raises(InputError, match="has a label file"):
        open_dataset(path).check_nothing_unread(graph_of((1, 2)))
    for name in ("images/a.png", "images/b.png", "masks/a.png"):
        photograph(tmp_path / "maps" / name)
    with pytest.raises(InputError, match=r"b\.png has no mask"):
        open_dataset(tmp_path / "maps")

import io
from contextlib import nullcontext

import fsspec
import pytest
from PIL import Image

from npu_gate import InputError, Settings
from npu_gate.pipeline.build import open_context
from npu_gate.report.model.accuracy import Accuracy
from tests.support.servers import bucket, minio
from tests.support.tasks import real

COCO = """{"images": [{"id": 1, "file_name": "a.png", "width": 8, "height": 8}],
"categories": [{"id": 5, "name": "cat"}],
"annotations": [{"id": 1, "image_id": 1, "category_id": 5, "bbox": [2, 2, 4, 4]}]}"""


@pytest.fixture(params=["memory", pytest.param("s3", marks=pytest.mark.integration)])
def store(request, tmp_path):
    Image.new("RGB", (8, 8)).save(image := io.BytesIO(), "PNG")
    files = {
        "data.yaml": b"train: images/train\nval: images/val\nnames: [cat]",
        "annotations/instances_val.json": COCO.encode(),
        "images/val/a.png": image.getvalue(),
        "labels/val/a.txt": b"0 0.5 0.5 0.5 0.5",
    }
    with minio(tmp_path) if request.param == "s3" else nullcontext():
        filesystem = bucket() if request.param == "s3" else fsspec.filesystem("memory")
        filesystem.pipe({f"models/pets/{name}": content for name, content in files.items()})
        yield f"{request.param}://models/pets"
        filesystem.rm("models/pets", recursive=True)


@pytest.mark.parametrize("given", ["", "/data.yaml", "/annotations/instances_val.json", "/images/val"])
def test_a_data_set_in_a_store_brings_the_folders_that_it_names(store, given):
    with open_context(Settings.of(evaluation=store + given)) as context:
        ((boxes,),) = context.evaluation.truths(real("x", (1, 8, 8, 3)), 8)
        assert boxes.corners.tolist() == [[0.25, 0.25, 0.75, 0.75]] and context.evaluation.digest


def test_a_folder_that_the_store_lacks_is_named(store):
    with open_context(Settings.of(calibration=f"{store}/data.yaml")) as context, pytest.raises(InputError) as error:
        _ = context.calibration
    assert "/pets/images/train does not exist" in str(error.value)


@pytest.mark.parametrize(("metric", "percent"), [("top1", 90), ("custom", 90), ("agreement", None), ("signal", None)])
def test_the_first_releases_records_say_whether_they_are_accuracy(metric, percent):
    unknown = dict.fromkeys(("original", "drop", "interval", "drop_error", "agreement", "snr_db"))
    stored = {"metric": metric, "value": 90, "samples": 5, "measured_on": "simulator", "data_sha256": "", **unknown}
    assert Accuracy.model_validate(stored).percent == percent

"""The real files of the corpus."""

import numpy as np
import pytest
from PIL import Image

import npu_gate
from npu_core.importers import import_model
from tests.support.corpus import corpus_file
from tests.support.onnx_models import kinds, run_imported

TRANSPOSES = {
    "fastestdet_coco.onnx": 1,  # its output is NCHW
    "mobilenetv3_small.onnx": 0,
    "shufflenet_v2_qoperator_int8.onnx": 0,
    "super_resolution.onnx": 0,
    "ultraface_rfb_320.onnx": 0,
    "ultraface_slim_320.pt2": 0,
    "ultraface_slim_320_pt2e_int8.pt2": 0,
    "ultraface_slim_320_qdq.onnx": 0,
}


@pytest.mark.parametrize("name", TRANSPOSES)
def test_no_transposes_remain(name):
    imported = import_model(corpus_file(f"pytorch/{name}"))
    assert kinds(imported.model)["TRANSPOSE"] == TRANSPOSES[name]
    assert imported.is_quantised == ("int8" in name or "qdq" in name)


def test_the_three_forms_of_one_network_agree():
    with Image.open(min(corpus_file("data/coco/images/val").iterdir())) as image:
        x = (np.float32(image.convert("RGB").resize((320, 240))).transpose(2, 0, 1)[None] - 127) / 128
    forms = (corpus_file(f"pytorch/ultraface_slim_320{form}") for form in (".pt2", "_pt2e_int8.pt2", "_qdq.onnx"))
    exact, *quantised = (run_imported(import_model(form), x) for form in forms)
    for results in quantised:
        assert all(
            np.std(result - wanted) < 0.15 * np.std(wanted) for result, wanted in zip(results, exact, strict=True)
        )


@pytest.mark.parametrize("name", [name for name in TRANSPOSES if "int8" in name or "qdq" in name])
@pytest.mark.integration
def test_a_quantised_file_passes_without_data(tmp_path, name):
    settings = npu_gate.Settings.of(target="ethos-u55-128", search="off", max_cpu_operators=0)
    assert npu_gate.run(corpus_file(f"pytorch/{name}"), tmp_path, settings).passed

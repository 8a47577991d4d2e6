import numpy as np
import pytest

import npu_gate
from npu_core.support.errors import InputError
from tests.support.float_models import FloatBuilder
from tests.support.models import classifier

QUICK = {"target": "ethos-u55-128", "search": "off"}


def run(model, out, **settings):
    return npu_gate.run(model, out, npu_gate.Settings.of(**QUICK, **settings), check=False).report


@pytest.fixture
def detector(saved):
    """Boxes up to 640 and scores up to 1 share its output."""
    b = FloatBuilder((1, 4, 4, 8))
    boxes = b.binary("MUL", b.unary("LOGISTIC", b.convolution(b.x, 4, 1)), b.real([640]))
    model = b.build(b.concatenate([boxes, b.unary("LOGISTIC", b.convolution(b.x, 3, 1))], 3))
    return saved(model), saved({"x": b.random.normal(size=(120, 4, 4, 8)).astype(np.float32)})


def test_a_repair_passes_the_gate_and_is_in_the_report(detector, tmp_path):
    report = run(detector[0], tmp_path / "out", calibration=detector[1], max_cpu_operators=0)
    record = report.quantisation
    assert (report.passed, report.outputs[0].dtype, record.repairs[-1].name) == (True, "int16", "16-bit")
    assert record.plain_noise_ratio > 1 > 0.03 > record.repairs[-1].noise_ratio
    assert record.interface_changes[0] in report.notes


def test_split_outputs_pass_the_gate(detector, tmp_path):
    report = run(detector[0], tmp_path / "out", calibration=detector[1], split_outputs=True)
    assert report.passed
    assert [(edge.dtype, edge.shape[-1]) for edge in report.outputs] == [("int8", 4), ("int8", 3)]


def test_without_its_repair_the_run_stops_with_the_remedy(detector, tmp_path):
    report = run(detector[0], tmp_path / "out", calibration=detector[1], skip_repairs="16-bit-edges")
    (violation,) = report.violations
    assert violation.budget == "fidelity"
    assert report.quantisation.remedy in violation.message


@pytest.mark.parametrize(
    "setting", [{"precision": "int16x8"}, {"split_outputs": True}, {"float_inputs": True}, {"skip_repairs": "all"}]
)
def test_a_setting_for_float_models_is_refused_on_a_quantised_one(saved, tmp_path, setting):
    with pytest.raises(InputError, match="has no effect"):
        run(saved(classifier()), tmp_path / "out", **setting)


def test_a_folder_passes_with_the_settings_that_made_it(detector, tmp_path):
    settings = {"calibration": detector[1], "precision": "int16x8", "split_outputs": True}
    first = npu_gate.quantise(detector[0], npu_gate.Settings.of(**settings))
    first.save(tmp_path / "stage")
    assert run(tmp_path / "stage", tmp_path / "out", **settings).passed

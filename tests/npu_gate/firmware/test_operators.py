
import pytest

from tests.support.models import with_cpu_operator
from tests.support.reports import judged


def complaints(report):
    return [violation.message for violation in report.violations if violation.budget == "firmware_operators"]


@pytest.mark.parametrize(
    "declared", [None, "ethos-u,QUANTIZE,floor,DEQUANTIZE", "AddEthosU(),AddQuantize,AddFloor,Dequantize"]
)
def test_firmware_that_has_every_operator_passes(declared):
    assert judged(with_cpu_operator(), firmware_operators=declared).passed


def test_each_missing_operator_is_named_with_its_method_and_no_bundle_is_written(tmp_path):
    report = judged(with_cpu_operator(), tmp_path, firmware_operators="QUANTIZE,DEQUANTIZE,FLOOR_DIV")
    first, second = complaints(report)
    assert "AddEthosU()" in first and "AddFloor()" in second and report.violations[1].blame[0].name == "left_in_float"
    assert not report.passed and not (tmp_path / "firmware").exists()


def test_declaring_no_operators_is_not_the_same_as_declaring_nothing():
    assert complaints(judged(with_cpu_operator(), firmware_operators=[]))


@pytest.mark.parametrize(("kind", "code"), [("SIGN", None), ("CUSTOM", "MyFilter")])
def test_an_operator_that_tflm_lacks_fails_until_the_firmware_declares_it(kind, code, tmp_path):
    model, label = with_cpu_operator(kind, code), code or kind
    assert f"no kernel for {label}" in complaints(judged(model))[0]
    assert judged(model, tmp_path, firmware_operators=f"ethos-u,QUANTIZE,DEQUANTIZE,{label}").passed
    resolver = (tmp_path / "firmware/model_resolver.h").read_text()
    assert "MicroMutableOpResolver<4>" in resolver and resolver.count("resolver.Add") == 3

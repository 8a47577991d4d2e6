from dataclasses import replace
from pathlib import Path

import pytest

from npu_core.estimate import Judge
from npu_core.graph import Graph, Model, read_model, write_model
from npu_core.target import resolve_target
from npu_core.target.profiles import board_names
from npu_core.vela.compiled import read_compiled
from npu_gate.firmware.kernels import RESOLVER_METHODS
from npu_gate.firmware.operators import objection, oldest_tflm, operator_violations
from tests.support import kernel_examples as example
from tests.support.models import classifier, with_cpu_operator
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


def alone(operator):
    return read_compiled(write_model(Model([Graph(operator.activations, operator.outputs, [operator])])))


def refusals(operator, target="ethos-u55-128", listed=None):
    return " ".join(found.message for found in operator_violations(alone(operator), resolve_target(target), listed))


@pytest.mark.parametrize(
    ("operator", "reason"),
    [
        (example.binary("FLOOR_DIV", "int32"), "does not take int32, int32 to int32"),
        (example.reduction("ARG_MAX", "float32", out="int64"), "does not take float32, int32 to int64"),
        (example.move("GATHER", "int8", i="int64"), "does not take int8, int64"),
        (example.unary("QUANTIZE", "float32", out="uint8"), "does not take float32 to uint8"),
        (example.unary("CAST", "raw uint8", out="float32"), "does not take uint8"),
        (example.weighted("CONV_2D", "float32", w="int8"), "CONV_2D:hybrid"),
        (example.several("CONCATENATION", "float32", count=11), "at most 10 inputs"),
        (example.detection("float32", shaped=False), "shaped to hold the detections"),
        (example.image("MAX_POOL_2D", "int8", batch=2), "a batch of one"),
        (example.reduction("MEAN", "float32", axes=(1, 2, 3)), "Before 2026-10"),
        (example.move("TRANSPOSE", "int16"), "only from 2026-10 on"),
    ],
    ids=lambda item: getattr(item, "label", ""),
)
def test_a_refusal_names_its_cause_and_its_remedy_works(operator, reason):
    message = refusals(operator)
    assert reason in message
    assert not refusals(operator, listed=message.rpartition("--firmware-operators ")[2].rstrip(".").split(","))


def test_an_operator_whose_operands_make_no_sense_is_refused():
    operator = example.detection("float32")
    operator.custom_options = b""
    assert objection(operator)


def test_a_custom_operator_does_not_pass_for_the_builtin_of_its_name():
    assert "no kernel for FLOOR" in objection(
        example.custom("FLOOR", *([example.tensor("float32", (2,))] for _ in "io"))
    )


def test_an_npu_operator_that_tflm_would_refuse_is_refused():
    (call,) = read_compiled(Judge(resolve_target("ethos-u55-128")).judge(classifier()).build.compiled).calls
    assert objection(call.operator) is None
    assert "needs the option" in objection(replace(call.operator, custom_options=None))


def test_a_kernel_is_held_to_the_month_of_the_firmwares_tflm(tmp_path):
    wide, reverse = example.move("TRANSPOSE", "int16"), example.reduction("REVERSE_V2", "int8")
    (tmp_path / "new.toml").write_text('base = "corstone-300"\n[firmware]\ntflm_date = "2026-11"')
    assert not refusals(wide, str(tmp_path / "new.toml")) and not refusals(reverse)
    assert "this firmware's is of 2024-12" in refusals(reverse, "himax-we2-sdk")
    months = [oldest_tflm(alone(operator)) for operator in (wide, reverse, example.move("TRANSPOSE", "int8"))]
    assert months == ["2026-10", "2026-10", "2024-12"]


@pytest.mark.parametrize(("listed", "passes"), [(None, False), ("stock,FLOOR", True), ("all", True), ("FLOOR", False)])
def test_a_board_has_its_stock_firmwares_operators_unless_the_user_says_otherwise(listed, passes):
    assert (not complaints(judged(with_cpu_operator(), target="himax-we2", firmware_operators=listed))) == passes


def test_the_boards_list_only_operators_that_exist():
    counts = {name: resolve_target(name).firmware.operators for name in board_names()}
    assert all(set(operators or ()) <= RESOLVER_METHODS.keys() for operators in counts.values())
    manual = (Path(__file__).parents[3] / "docs/targets.md").read_text(encoding="utf-8")
    assert all(f"The {len(operators)} that" in manual for operators in counts.values() if operators)


def test_a_firmware_may_refuse_the_type_of_an_output():
    model = read_model(classifier())
    largest = example.reduction("ARG_MAX", "int8", rank=2)
    largest.inputs[0], largest.output.shape = model.graph.outputs[0], (1,)
    model.graph.operators.append(largest)
    model.graph.outputs = largest.outputs
    assert "Output 0 is int32" in complaints(judged(write_model(model), target="openmv-ae3"))[0]


def test_a_board_that_runs_litert_has_litert_s_kernels():
    assert not complaints(judged(with_cpu_operator("SIGN"), target="nxp-imx93"))
    assert (
        "LiteRT cannot run MyFilter"
        in complaints(judged(with_cpu_operator("CUSTOM", "MyFilter"), target="nxp-imx93"))[0]
    )

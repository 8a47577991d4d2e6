import multiprocessing
import os
from importlib.util import find_spec

import numpy as np
import pytest

from npu_core.graph import Graph, Model, Operator, Tensor, read_model, write_model
from npu_core.graph.schema import OPERATOR_CODES
from npu_core.vela.compiled import read_compiled
from npu_gate.firmware import operator_violations
from npu_gate.firmware.kernels import REFUSED_TYPES, RESOLVER_METHODS, refused_type
from tests.support.builder import GraphBuilder
from tests.support.corpus import corpus_file, require
from tests.support.models import with_cpu_operator
from tests.support.operators import CASES, build_cases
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


def test_a_type_that_the_kernel_lacks_must_be_declared_too():
    compiled = read_compiled(build_cases(["conv"], np.uint8))
    assert "does not take uint8" in operator_violations(compiled, ["CONV_2D"])[0].message
    assert not operator_violations(compiled, ["CONV_2D:uint8"])


@pytest.fixture
def tflm(capfd):
    """What the real TFLM says when it cannot load and run a model."""
    require(find_spec("tflite_micro"), "the tflite-micro package")
    from tflite_micro import runtime

    def complaint(model):
        capfd.readouterr()
        try:
            runtime.Interpreter.from_bytes(model, arena_size=2**22).invoke()
        except RuntimeError as error:
            return f"{error} {capfd.readouterr()}"
        return ""

    return complaint


def in_child(function):
    """Whether `function` returns true. TFLM aborts on some models."""
    process = multiprocessing.get_context("fork").Process(target=lambda: os._exit(not function()))
    process.start()
    process.join()
    return process.exitcode == 0


@pytest.mark.integration
def test_the_table_of_kernels_is_that_of_tflm(tflm):
    def is_registered(kind):
        """An unknown operator follows, so that loading stops before the kernel meets its senseless operands."""
        x, y, z = (Tensor(name, (1,), np.dtype(np.int8)) for name in "xyz")
        builder = GraphBuilder()
        builder.graph.inputs, builder.graph.operators = [x], [Operator(kind, [x], [y])]
        builder.graph.operators.append(Operator("CUSTOM", [y], [z], custom_code="absent"))
        return not in_child(lambda: "Didn't find op for builtin opcode" in tflm(builder.build(z)))

    builtins = OPERATOR_CODES.keys() - {"CUSTOM"}
    assert {kind for kind in builtins if is_registered(kind)} == RESOLVER_METHODS.keys() & builtins


@pytest.mark.integration
@pytest.mark.parametrize("dtype", ["uint8", "int16", "int8"])
def test_tflm_refuses_every_type_that_it_is_said_to(dtype, tflm):
    seen = set()
    for name in CASES:
        model = read_model(build_cases([name], dtype))
        for operator in model.graph.operators:
            if operator.kind not in seen and refused_type(operator) == dtype:
                alone = write_model(Model([Graph(operator.activations, operator.outputs, [operator])]))
                assert not in_child(lambda alone=alone: not tflm(alone)), operator
                seen.add(operator.kind)
    assert seen == REFUSED_TYPES[dtype]


@pytest.mark.integration
def test_tflm_refuses_dynamic_range_layers(tflm):
    operators = read_model(corpus_file("float/mlperf_kws_float32.tflite").read_bytes()).graph.operators
    hybrid = next(operator for operator in operators if refused_type(operator) == "hybrid")
    alone = write_model(Model([Graph(hybrid.activations, hybrid.outputs, [hybrid])]))
    assert not in_child(lambda: not tflm(alone))

import time

import numpy as np
import pytest

from npu_core.graph import Quantisation, read_model, write_model
from npu_core.graph.operators import OPERATORS, WEIGHTED, activation_bounds, operands_of
from npu_core.graph.reference import ReferenceRunner
from npu_core.graph.schema import OPERATOR_CODES
from npu_core.graph.smoke_test import smoke_test
from npu_core.graph.window import window_of
from npu_core.support.errors import InputError, ToolError
from tests.support.builder import GraphBuilder
from tests.support.models import classifier
from tests.support.operators import build_cases


def test_every_row_is_an_operator_of_the_schema():
    assert OPERATORS.keys() <= OPERATOR_CODES.keys()


def test_the_slots_of_each_weighted_operator_hold_what_they_say():
    operators = read_model(build_cases(["conv", "depthwise", "transpose_conv", "dense"])).graph.operators
    assert {operator.kind for operator in operators} == WEIGHTED
    for layer in map(operands_of, operators):
        assert not layer.source.is_constant and layer.weights.is_constant
        assert layer.channels == layer.bias.size == layer.output.shape[-1]


@pytest.mark.parametrize("seed", range(20))
def test_a_window_lies_where_the_kernel_puts_it(seed):
    """With a single weight, a convolution copies the pixels under one tap."""
    model = read_model(build_cases(["depthwise"], seed=seed))
    (operator,), (x,) = model.graph.operators, model.graph.inputs
    window, (_, weights, bias) = window_of(operator), operator.inputs
    weights.data, bias.data = np.zeros_like(weights.values), np.zeros_like(bias.values)
    weights.data[0, -1, -1] = 1
    weights.quantisation, bias.quantisation, operator.output.quantisation = (
        Quantisation.of(1),
        Quantisation.of(x.q.scale),
        x.q,
    )
    operator.options.fusedActivationFunction = 0
    image = np.random.default_rng(seed).integers(-128, 128, x.shape, np.int8)
    (found,) = ReferenceRunner(write_model(model)).run([image[None]])[0]
    padded = np.pad(image, [(0, 0), *window.padding, (0, 0)], constant_values=x.q.zero_point)
    assert found.shape[1:3] == window.result
    rows, columns = (slice(reach - 1, None, stride) for reach, stride in zip(window.reach, window.stride, strict=True))
    np.testing.assert_array_equal(found, padded[:, rows, columns])


def test_bounds_come_from_a_fused_activation_or_from_the_kind():
    b = GraphBuilder()
    b.unary("RELU_N1_TO_1", b.conv(b.conv(b.input((1, 4, 4, 2)), 2), 2, activation="RELU6"))
    assert list(map(activation_bounds, b.graph.operators)) == [(-np.inf, np.inf), (0, 6), (-1, 1)]


@pytest.mark.parametrize("prepare", [lambda data: time.sleep(5), lambda data: 1 / 0])
def test_a_time_out_or_a_failure_of_ours_is_not_damage(prepare):
    with pytest.raises(ToolError) as raised:
        smoke_test(classifier(), prepare, timeout_s=0.5)
    assert "damaged" not in str(raised.value) and not isinstance(raised.value, InputError)

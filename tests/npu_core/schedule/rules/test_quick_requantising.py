import numpy as np
import pytest

from npu_core.schedule.rules.quick_requantising import RULE
from tests.support.builder import GraphBuilder
from tests.support.rewriting import U85, any_quantisation, between, on_npu, refusal


def network(builder, shape):
    x = builder.input(shape)
    x.quantisation = any_quantisation(builder)
    return builder.build(builder.operator("QUANTIZE", [x], shape, None, any_quantisation(builder)))


@pytest.mark.parametrize("seed", range(12))
def test_any_two_scales_and_zero_points(seed):
    builder = GraphBuilder(seed=seed)
    model = network(builder, (1, between(builder, 12, 20), between(builder, 12, 20), between(builder, 8, 40)))
    assert on_npu(RULE, model).kinds == ["DEPTHWISE_CONV_2D"]


def test_it_is_quicker():
    assert on_npu(RULE, network(GraphBuilder(), (1, 32, 32, 16))).speedup > 1.4


def test_refusals():
    assert "tiny" in refusal(RULE, network(GraphBuilder(), (1, 4, 4, 8)))
    assert "not int8" in refusal(RULE, network(GraphBuilder(np.int16), (1, 16, 16, 8)))
    assert "by itself" in refusal(RULE, network(GraphBuilder(), (1, 16, 16, 8)), U85)

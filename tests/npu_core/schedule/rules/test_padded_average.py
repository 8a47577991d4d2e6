import numpy as np
import pytest

from npu_core.schedule.rules.padded_average import RULE
from tests.support.builder import GraphBuilder
from tests.support.rewriting import any_quantisation, between, on_npu, pick, refusal, seeded_cases


def network(builder, shape, kernel=3, stride=2):
    x = builder.input(shape)
    x.quantisation, reach = any_quantisation(builder), kernel // 2
    padded = builder.pad(x, [(0, 0), (reach, reach), (reach, reach), (0, 0)])
    return builder.build(builder.pool("AVERAGE_POOL_2D", padded, kernel, stride))


@pytest.mark.parametrize(("seed", "dtype", "target"), seeded_cases(10, [np.int8, np.int8, np.uint8]))
def test_any_odd_window_and_zero_point(seed, dtype, target):
    builder = GraphBuilder(dtype, seed)
    shape = (1, between(builder, 9, 24), between(builder, 9, 24), between(builder, 8, 40))
    model = network(builder, shape, pick(builder, 3, 3, 5, 7, 9), between(builder, 1, 3))
    assert "AVERAGE_POOL_2D" not in on_npu(RULE, model, target).kinds


def test_the_copy_and_the_border_are_saved():
    assert on_npu(RULE, network(GraphBuilder(), (1, 44, 44, 48))).speedup > 2


def test_an_even_window_has_ties_and_is_left():
    assert "even" in refusal(RULE, network(GraphBuilder(), (1, 8, 8, 8), 2))

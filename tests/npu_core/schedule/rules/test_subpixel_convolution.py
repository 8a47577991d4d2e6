import numpy as np
import pytest

from npu_core.schedule.rules.subpixel_convolution import RULE
from tests.support.builder import GraphBuilder
from tests.support.rewriting import (
    on_npu,
    refusal,
    seeded_cases,
)


def network(dtype=np.int8, seed=0, shape=(1, 12, 12, 32), channels=16, after=None, **window):
    builder = GraphBuilder(dtype, seed)
    y = builder.transpose_conv(builder.input(shape), channels, **window)
    return builder.build(builder.unary(after, y) if after else y)


def test_no_zeros_are_multiplied():
    assert on_npu(RULE, network(kernel=4)).speedup > 1.5


def test_a_larger_stride_comes_onto_the_npu():
    outcome = on_npu(RULE, network(kernel=4, stride=4))
    assert (outcome.before.cpu_operators, outcome.after.cpu_operators) == (1, 0)


def test_an_activation_stays_next_to_its_convolution():
    assert on_npu(RULE, network(after="LOGISTIC")).kinds[:2] == ["CONV_2D", "LOGISTIC"]


@pytest.mark.parametrize(("seed", "dtype", "target"), seeded_cases(20))
def test_any_window(seed, dtype, target):
    random = np.random.default_rng(seed)
    kernel, stride, height, width, channels = random.integers([1, 2, 1, 1, 1], [7, 4, 7, 7, 9]).tolist()
    padding = ["SAME", "VALID"][random.integers(2)]
    on_npu(
        RULE,
        network(dtype, seed, (1, height, width, 5), channels, kernel=kernel, stride=stride, padding=padding),
        target,
    )


def test_stride_one_is_left():
    assert "no zeros" in refusal(RULE, network(kernel=3, stride=1))

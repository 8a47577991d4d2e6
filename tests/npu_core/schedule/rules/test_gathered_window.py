import numpy as np
import pytest

from npu_core.schedule.rules.gathered_window import RULE
from tests.support.builder import GraphBuilder
from tests.support.rewriting import (
    on_npu,
    refusal,
    seeded_cases,
)


def network(shape, kernel, dtype=np.int8, seed=0, **window):
    builder = GraphBuilder(dtype, seed)
    return builder.build(
        builder.depthwise(builder.conv(builder.input(shape), 96, kernel, activation="RELU", **window), 1)
    )


def test_a_spectrogram_fills_the_mac_array():
    assert on_npu(RULE, network((1, 49, 10, 1), (10, 4))).speedup > 1.8


@pytest.mark.parametrize(("seed", "dtype", "target"), seeded_cases(12))
def test_any_window(seed, dtype, target):
    random = np.random.default_rng(seed)
    window = [{}, {"stride": (2, 1)}, {"stride": 2}, {"dilation": 2}][random.integers(4)]
    kernel, padding = tuple(random.integers(5, 9, 2).tolist()), ["SAME", "VALID"][random.integers(2)]
    on_npu(RULE, network((1, 21, 18, 1 + seed % 2), kernel, dtype, seed, padding=padding, **window), target)


@pytest.mark.parametrize(("depth", "kernel", "reason"), [(8, 7, "fills half"), (3, 2, "no quicker")])
def test_refusals(depth, kernel, reason):
    assert reason in refusal(RULE, network((1, 16, 16, depth), kernel))

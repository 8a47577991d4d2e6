import numpy as np
import pytest

from npu_core.schedule.rules.separable_maximum import RULE
from tests.support.builder import GraphBuilder
from tests.support.rewriting import (
    U55,
    on_npu,
    refusal,
    seeded_cases,
)


def network(kernel, stride=1, padding="SAME", dtype=np.int8):
    builder = GraphBuilder(dtype)
    return builder.build(builder.pool("MAX_POOL_2D", builder.input((1, 15, 14, 16)), kernel, stride, padding))


@pytest.mark.parametrize(("seed", "dtype", "target"), seeded_cases(6))
def test_large_windows_take_two_passes(seed, dtype, target):
    outcome = on_npu(RULE, network((9, 7 + seed), 1 + seed // 4, ["SAME", "VALID"][seed % 2], dtype), target)
    assert outcome.kinds == ["MAX_POOL_2D"] * 2
    assert target != U55 or outcome.speedup > 1.3


def test_a_small_window_is_left():
    assert "small" in refusal(RULE, network(3))

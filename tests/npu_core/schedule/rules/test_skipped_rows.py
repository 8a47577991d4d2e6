import numpy as np
import pytest

from npu_core.schedule.rules.skipped_rows import RULE
from tests.support.builder import GraphBuilder
from tests.support.rewriting import (
    on_npu,
    refusal,
    seeded_cases,
)


def network(kernel, stride, dtype=np.int8, height=32):
    builder = GraphBuilder(dtype)
    x = builder.conv(builder.input((1, height, 32, 3)), 64, 1)
    return builder.build(builder.conv(x, 16, kernel, stride))


@pytest.mark.parametrize(("seed", "dtype", "target"), seeded_cases(6))
def test_only_used_rows_are_fetched(seed, dtype, target):
    outcome = on_npu(RULE, network((1, 1 + seed % 2), 2 + seed // 3, dtype, 31 + seed), target)
    assert "STRIDED_SLICE" in outcome.kinds


def test_it_saves_transfers():
    assert on_npu(RULE, network(1, 2)).speedup > 1.05


def test_a_taller_kernel_is_left():
    assert "several rows" in refusal(RULE, network(3, 2))

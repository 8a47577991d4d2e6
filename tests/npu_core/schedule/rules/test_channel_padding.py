import numpy as np
import pytest

from npu_core.schedule.rules.channel_padding import RULE
from tests.support.builder import GraphBuilder
from tests.support.rewriting import (
    on_npu,
    refusal,
    seeded_cases,
)


def network(widths, dtype=np.int8, seed=0):
    builder = GraphBuilder(dtype, seed)
    return builder.build(builder.pad(builder.input((1, 12, 10, 20)), widths))


def test_the_padding_is_computed():
    outcome = on_npu(RULE, network([(0, 0), (0, 0), (0, 0), (0, 4)]))
    assert outcome.kinds == ["CONV_2D"]
    assert outcome.speedup > 3


@pytest.mark.parametrize(("seed", "dtype", "target"), seeded_cases(8))
def test_any_widths(seed, dtype, target):
    widths = np.random.default_rng(seed).integers(0, 3, (4, 2))
    widths[0], widths[3, seed % 2] = 0, 5
    on_npu(RULE, network(widths.tolist(), dtype, seed), target)


def test_rows_and_columns_are_left_to_vela():
    assert "no channels" in refusal(RULE, network([(0, 0), (1, 1), (1, 1), (0, 0)]))

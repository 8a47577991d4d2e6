import numpy as np
import pytest

from npu_core.schedule.rules.padded_addition import RULE
from tests.support import architectures
from tests.support.builder import GraphBuilder
from tests.support.rewriting import (
    any_quantisation,
    on_npu,
    refusal,
    seeded_cases,
)


def network(channels, extra, dtype=np.int8, seed=0):
    builder = GraphBuilder(dtype, seed)
    y = architectures.widening_block(builder, builder.conv(builder.input((1, 12, 12, 3)), channels), extra)
    y.quantisation = any_quantisation(builder)
    return builder.build(builder.conv(y, 4, 1))


def test_the_new_channels_are_only_rescaled():
    outcome = on_npu(RULE, network(32, 32))
    assert "PAD" not in outcome.kinds
    assert outcome.speedup > 1.2


@pytest.mark.parametrize(("seed", "dtype", "target"), seeded_cases(8))
def test_any_quantisation(seed, dtype, target):
    on_npu(RULE, network(16, 1 + 3 * seed, dtype, seed), target)


def test_a_split_inside_a_brick_is_refused():
    assert "inside a brick" in refusal(RULE, network(24, 8))

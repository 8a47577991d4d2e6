import numpy as np
import pytest

from npu_core.schedule.rules.global_pooling import RULE
from tests.support.builder import GraphBuilder
from tests.support.rewriting import (
    on_npu,
    refusal,
    seeded_cases,
)


def network(kind, shape, dtype=np.int8, seed=0, also_output=False):
    builder = GraphBuilder(dtype, seed)
    x = builder.conv(builder.input((*shape[:3], 4)), shape[3], 1)
    y = builder.mean(x) if kind == "MEAN" else builder.pool(kind, x, shape[1:3], 1)
    return builder.build(*((x, y) if also_output else (y,)))


def test_a_deep_mean_fills_the_mac_array():
    assert on_npu(RULE, network("MEAN", (1, 7, 7, 640))).speedup > 1.4


def test_squeeze_and_excitation_shares_the_shape():
    builder = GraphBuilder()
    x = builder.conv(builder.input((1, 7, 7, 8)), 256, 1)
    gate = builder.unary(
        "LOGISTIC", builder.conv(builder.conv(builder.reshape(builder.mean(x), (1, 1, 1, 256)), 8, 1), 256, 1)
    )
    assert on_npu(RULE, builder.build(builder.conv(builder.binary("MUL", x, gate), 8, 1))).speedup > 1.15


@pytest.mark.parametrize(("seed", "dtype", "target"), seeded_cases(12))
def test_any_image(seed, dtype, target):
    height, width, eighths = np.random.default_rng(seed).integers([2, 1, 1], [14, 14, 12]).tolist()
    kind = ["MEAN", "AVERAGE_POOL_2D", "MAX_POOL_2D"][seed % 3]
    on_npu(RULE, network(kind, (1, height, width, 16 * eighths), dtype, seed), target)


@pytest.mark.parametrize(
    ("shape", "also_output", "reason"),
    [
        ((1, 20, 20, 32), False, "too many pixels"),
        ((1, 4, 4, 8), False, "too few"),
        ((1, 4, 4, 32), True, "other readers"),
    ],
)
def test_refusals(shape, also_output, reason):
    assert reason in refusal(RULE, network("MEAN", shape, also_output=also_output))

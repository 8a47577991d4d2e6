import numpy as np
import pytest

from npu_core.schedule.rules.repeated_pixels import RULE
from tests.support.builder import GraphBuilder
from tests.support.rewriting import (
    on_npu,
    refusal,
    seeded_cases,
)


def network(shape, factor, dtype=np.int8, **how):
    builder = GraphBuilder(dtype)
    return builder.build(builder.resize(builder.conv(builder.input(shape), shape[3], 1), factor, **how))


@pytest.mark.parametrize(("seed", "dtype", "target"), seeded_cases(6))
def test_other_factors_come_onto_the_npu(seed, dtype, target):
    outcome = on_npu(RULE, network((1, 3 + seed, 5, 7), (3, 5, 16)[seed % 3], dtype, half_pixel=True), target)
    assert outcome.after.cpu_operators == 0


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
@pytest.mark.parametrize("half_pixel", [False, True])
def test_one_pixel_is_copied(dtype, half_pixel):
    outcome = on_npu(RULE, network((1, 1, 1, 64), 17, dtype, method="BILINEAR", half_pixel=half_pixel))
    assert outcome.speedup > 2


@pytest.mark.parametrize(
    ("factor", "how", "reason"),
    [(2, {}, "itself"), (3, {}, "round a position"), (3, {"method": "BILINEAR"}, "does not repeat")],
)
def test_refusals(factor, how, reason):
    assert reason in refusal(RULE, network((1, 4, 4, 8), factor, **how))

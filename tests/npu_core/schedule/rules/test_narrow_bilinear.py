import numpy as np
import pytest

from npu_core.schedule.rules.narrow_bilinear import RULE
from tests.support.builder import GraphBuilder
from tests.support.rewriting import (
    U55,
    U85,
    any_quantisation,
    on_npu,
    refusal,
    seeded_cases,
)


def network(shape, dtype=np.int8, seed=0, factor=2, half_pixel=True):
    builder = GraphBuilder(dtype, seed)
    x = builder.input(shape)
    x.quantisation = any_quantisation(builder)
    return builder.build(builder.depthwise(builder.resize(x, factor, "BILINEAR", half_pixel), 1))


@pytest.mark.parametrize(("seed", "dtype", "target"), seeded_cases(10, [np.int8, np.int8, np.uint8]))
def test_any_image_and_zero_point(seed, dtype, target):
    shape = (1, *np.random.default_rng(seed).integers(1, [14, 14, 9]).tolist())
    assert "RESIZE_BILINEAR" not in on_npu(RULE, network(shape, dtype, seed), U55 if target == U85 else target).kinds


@pytest.mark.parametrize(
    ("channels", "how", "reason"),
    [(16, {}, "long enough bursts"), (8, {"factor": 4}, "does not double"), (8, {"half_pixel": False}, "half-pixel")],
)
def test_refusals(channels, how, reason):
    assert reason in refusal(RULE, network((1, 6, 6, channels), **how))

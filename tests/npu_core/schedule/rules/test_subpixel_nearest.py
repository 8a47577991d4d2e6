import numpy as np
import pytest

from npu_core.schedule.rules.subpixel_nearest import RULE
from tests.support.builder import GraphBuilder
from tests.support.rewriting import U55, U85, any_quantisation, on_npu, refusal, seeded_cases


def network(shape, dtype=np.int8, seed=0, factor=2):
    builder = GraphBuilder(dtype, seed)
    x = builder.depthwise(builder.input(shape), 1)
    x.quantisation = any_quantisation(builder, x.q.scale)
    return builder.build(builder.resize(x, factor, half_pixel=bool(seed % 2)))


@pytest.mark.parametrize(("seed", "dtype", "target"), seeded_cases(10, [np.int8, np.int8, np.uint8]))
def test_any_image_and_zero_point(seed, dtype, target):
    height, width = np.random.default_rng(seed).integers(1, 13, 2).tolist()
    model = network((1, height, width, (1, 2, 3, 16, 40)[seed % 5]), dtype, seed)
    assert "RESIZE_NEAREST_NEIGHBOR" not in on_npu(RULE, model, U55 if target == U85 else target).kinds


def test_a_depth_map_doubles_much_faster():
    assert on_npu(RULE, network((1, 64, 64, 1))).speedup > 2


def test_refusals():
    assert "does not double" in refusal(RULE, network((1, 6, 6, 8), factor=4))
    assert "many channels" in refusal(RULE, network((1, 6, 6, 128)))

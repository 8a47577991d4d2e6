import numpy as np
import pytest

from npu_core.schedule.rules.unused_taps import RULE
from tests.support.builder import GraphBuilder
from tests.support.rewriting import (
    between,
    on_npu,
    pick,
    refusal,
    seeded_cases,
)


def test_a_kernel_wider_than_its_image_is_cropped():
    builder = GraphBuilder()
    outcome = on_npu(RULE, builder.build(builder.conv(builder.input((1, 1, 1, 64)), 64, 3)))
    assert outcome.speedup > 4
    assert outcome.after.flash_bytes < outcome.before.flash_bytes / 4


@pytest.mark.parametrize(("seed", "dtype", "target"), seeded_cases(16))
def test_any_window_with_a_zero_edge(seed, dtype, target):
    builder = GraphBuilder(dtype, seed)
    x = builder.input((1, between(builder, 9, 12), between(builder, 9, 12), 6))
    x = pick(builder, x, builder.pad(x, [(0, 0), (2, 1), (0, 2), (0, 0)]))
    window = pick(builder, {}, {"stride": 2}, {"stride": 3}, {"dilation": 2}) | {
        "padding": pick(builder, "SAME", "VALID")
    }
    y = builder.conv(x, 5, (5, 4), **window) if seed % 3 else builder.depthwise(x, (5, 4), **window)
    weights = builder.graph.operators[-1].inputs[1]
    weights.data[pick(builder, np.s_[:, 0], np.s_[:, -2:], np.s_[:, :, :3], np.s_[:, :, -1])] = weights.q.zero_point
    builder.graph.outputs = [y]
    builder.graph.remove_dead_operators()
    on_npu(RULE, builder.build(y), target)


def test_a_kernel_that_fits_is_left():
    builder = GraphBuilder()
    assert "every edge" in refusal(RULE, builder.build(builder.conv(builder.input((1, 2, 2, 8)), 8, 3)))

import numpy as np
import pytest

from npu_core.schedule.rules.split_channels import RULE
from tests.support.builder import GraphBuilder
from tests.support.rewriting import (
    on_npu,
    refusal,
)


def network(size, channels, dtype=np.int8):
    builder = GraphBuilder(dtype)
    x = builder.conv(builder.input((1, size, size, 16)), channels, 1, activation="RELU6")
    return builder.build(builder.conv(builder.depthwise(x, activation="RELU6"), 16, 1))


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_a_small_deep_layer_gets_wider_blocks(dtype):
    assert on_npu(RULE, network(8, 128, dtype)).speedup > 1.05


def test_a_half_empty_brick_is_split_off():
    builder = GraphBuilder()
    x = builder.conv(builder.input((1, 96, 96, 4)), 24, 1, activation="RELU6")
    assert on_npu(RULE, builder.build(builder.conv(builder.depthwise(x, stride=2), 16, 1))).speedup > 1.01


def test_a_large_image_is_left():
    assert "bricks full" in refusal(RULE, network(32, 64))

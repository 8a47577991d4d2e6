import numpy as np
import pytest

from npu_core.schedule.rules.dead_channels import RULE
from tests.support import architectures
from tests.support.builder import GraphBuilder
from tests.support.rewriting import (
    on_npu,
    pick,
    refusal,
    rewritten,
    seeded_cases,
)


def force(builder, channels, real):
    """Make some outputs of the last layer constant, as training does: a tiny scale and a bias that swamps it."""
    operator = builder.graph.operators[-1]
    x, weights, bias = operator.activations[0], operator.inputs[1], operator.inputs[-1]
    np.moveaxis(weights.data, weights.q.axis if weights.q.per_channel else 3 * (operator.kind[0] == "D"), 0)[
        channels
    ] = weights.q.zero_point
    bias.data[channels] = round(real / x.q.scale / weights.q.scales.min())


def depths(model):
    return [operator.output.shape[-1] for operator in model.graph.operators]


def test_channels_below_their_relu_go():
    builder = GraphBuilder()
    x = builder.conv(builder.input((1, 6, 6, 8)), 64, 1, activation="RELU")
    builder.graph.operators[-1].inputs[2].data[20:] = -(10**6)
    model = builder.build(builder.conv(x, 32, 3))
    assert depths(rewritten(RULE, model)) == [20, 32]
    assert on_npu(RULE, model).speedup > 1.5


@pytest.mark.parametrize(("seed", "dtype", "target"), seeded_cases(16, (np.int8, np.int8, np.uint8)))
def test_constants_move_into_the_next_bias(seed, dtype, target):
    builder = GraphBuilder(dtype, seed)
    x = builder.conv(builder.input((1, 6, 6, 4)), 24, activation=pick(builder, "NONE", "RELU6"))
    force(builder, np.arange(0, 24, 2), 1.0)
    x = builder.depthwise(builder.pool("MAX_POOL_2D", x, 2, 1), 2, padding="VALID", activation="RELU")
    y = builder.conv(x, 5, 2, padding="VALID") if seed % 2 else builder.conv(x, 5, 1)
    model = builder.build(y)
    on_npu(RULE, model, target)
    assert depths(rewritten(RULE, model))[0] < 24


def test_a_16_bit_constant_that_kernels_may_round_either_way_stays():
    builder = GraphBuilder(np.int16, 3)
    x = builder.conv(builder.input((1, 6, 6, 4)), 24)
    force(builder, np.arange(12), 1.0)
    builder.graph.operators[-1].inputs[2].data[:12] = np.round(
        20_000.5 * x.q.scale / builder.graph.inputs[0].q.scale / builder.graph.operators[-1].inputs[1].q.scales[:12]
    )
    assert "can vary" in refusal(RULE, builder.build(builder.conv(x, 5, 1)))


def test_a_constant_beside_padding_stays():
    builder = GraphBuilder()
    x = builder.conv(builder.input((1, 6, 6, 4)), 24)
    force(builder, np.arange(12), 1.0)
    assert "can vary" in refusal(RULE, builder.build(builder.conv(x, 5, 3)))


@pytest.mark.parametrize("last", ["dense", "transposed"])
def test_unread_channels_go_from_a_whole_residual_group(last):
    builder = GraphBuilder()
    x = architectures.prelu(builder, builder.conv(builder.input((1, 6, 6, 4)), 24))
    x = builder.binary("MUL", builder.binary("ADD", x, builder.depthwise(x)), builder.constant((24,)))
    y = builder.dense(builder.mean(x), 5) if last == "dense" else builder.transpose_conv(x, 5)
    builder.graph.operators[-1].inputs[1].data[..., 5:15] = 0
    on_npu(RULE, builder.build(y))
    assert set(depths(rewritten(RULE, builder.build(y)))) == {14, 5}


def test_bounds_pass_through_a_table():
    builder = GraphBuilder()
    x = builder.conv(builder.input((1, 4, 4, 4)), 24)
    force(builder, np.arange(10), -1.0)
    assert depths(rewritten(RULE, builder.build(builder.conv(builder.unary("HARD_SWISH", x), 5, 1)))) == [14, 14, 5]


def test_large_images_keep_whole_lanes():
    builder = GraphBuilder()
    x = builder.conv(builder.input((1, 16, 16, 4)), 24)
    force(builder, np.arange(10), 0.0)
    assert depths(rewritten(RULE, builder.build(builder.conv(x, 5)))) == [16, 5]


@pytest.mark.parametrize("user", ["output", "softmax"])
def test_channels_whose_positions_matter_stay(user):
    builder = GraphBuilder()
    x = builder.conv(builder.input((1, 4, 4, 4)), 24)
    force(builder, np.arange(10), 0.0)
    other = x if user == "output" else builder.unary("SOFTMAX", x)
    assert "can vary" in refusal(RULE, builder.build(builder.conv(x, 5), other))

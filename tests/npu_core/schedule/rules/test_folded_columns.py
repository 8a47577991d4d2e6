import pytest

from npu_core.graph import read_model, write_model
from npu_core.schedule.rules.folded_columns import RULE
from tests.support.builder import GraphBuilder
from tests.support.rewriting import (
    between,
    judge_for,
    on_npu,
    pick,
    refusal,
    rewritten,
    seeded_cases,
)


def bottlenecks(size=48, channels=8):
    builder = GraphBuilder()
    x = builder.conv(builder.input((1, 2 * size, 2 * size, 3)), channels, 3, 2, activation="RELU6")
    for _ in range(2):
        x = builder.binary("ADD", x, builder.conv(builder.depthwise(x, activation="RELU6"), channels, 1))
    return builder.build(builder.conv(x, 16, 3, 2))


def test_tensors_of_8_channels_lose_their_padding():
    outcome = on_npu(RULE, bottlenecks())
    assert outcome.speedup > 1.35
    assert outcome.after.tensor_bytes < 0.7 * outcome.before.tensor_bytes


@pytest.mark.parametrize(("seed", "dtype", "target"), seeded_cases(24))
def test_random_narrow_networks(seed, dtype, target):
    builder = GraphBuilder(dtype, seed)
    x = builder.input((1, between(builder, 20, 25), pick(builder, 48, 60, 80), pick(builder, 1, 2, 3)))
    x, kept = builder.conv(x, pick(builder, 4, 8), between(builder, 1, 5), pick(builder, 1, 2), activation="RELU"), []
    for _ in range(5):
        window = pick(builder, {}, {}, {"stride": (1, 2)}, {"dilation": 2}, {"padding": "VALID"})
        step = between(builder, 0, 6)
        if step == 0:
            x = builder.depthwise(x, pick(builder, 3, (3, 1), 1), activation="RELU6", **window)
        elif step == 1:
            x = builder.conv(
                builder.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)]), 8, 3, pick(builder, 1, 2), padding="VALID"
            )
        elif step == 2:
            x = builder.binary(pick(builder, "ADD", "SUB"), x, builder.conv(x, x.shape[3], pick(builder, 1, 3)))
        elif step == 3:
            x = builder.binary("MUL", x, builder.constant(pick(builder, (1,), x.shape[3:])))
        elif step == 4:
            kept.append(pick(builder, x, builder.pool("MAX_POOL_2D", x, 1, 1)))
        elif step == 5:
            x = builder.concatenate([x, builder.unary("RELU", x)], 1)
        else:
            x = builder.conv(x, pick(builder, 3, 6, 8, 12, 24), pick(builder, 1, (1, 2)), **window)
    builder.graph.outputs = list(dict.fromkeys([*kept, x]))
    builder.graph.remove_dead_operators()
    model = builder.build(*builder.graph.outputs)
    if RULE.apply(read_model(model), judge_for(target).target):
        on_npu(RULE, model, target)
    else:
        assert "best as it is" in refusal(RULE, model, target)


def test_a_table_stays_fused_with_its_convolution():
    builder = GraphBuilder()
    x = builder.unary("HARD_SWISH", builder.conv(builder.input((1, 96, 96, 3)), 8, 3, 2))
    model = write_model(rewritten(RULE, builder.build(builder.conv(builder.depthwise(x), 16, 1))))
    assert not any(step.cycles for step in judge_for().judge(model).build.steps if step.kind == "LUT")


def test_full_bricks_are_left():
    builder = GraphBuilder()
    model = builder.build(builder.conv(builder.depthwise(builder.conv(builder.input((1, 16, 16, 32)), 32)), 16, 1))
    assert "best as it is" in refusal(RULE, model)

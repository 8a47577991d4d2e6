import pytest

from npu_core.schedule.rules.channel_order import RULE
from tests.support.builder import GraphBuilder
from tests.support.rewriting import (
    on_npu,
    refusal,
    seeded_cases,
)


@pytest.mark.parametrize(("seed", "dtype", "target"), seeded_cases(4))
def test_mixed_sizes_of_weights_encode_smaller_when_sorted(seed, dtype, target):
    builder = GraphBuilder(dtype, seed)
    x = builder.depthwise(builder.conv(builder.input((1, 4, 4, 8)), 128, 1, activation="RELU"))
    y = builder.conv(x, 128, 1)
    weights = builder.graph.operators[-1].inputs[1]
    faint = builder.random.random(128) < 0.5
    weights.data[..., faint] = (
        weights.data[..., faint].astype(int) - weights.q.zero_point
    ) // 30 + weights.q.zero_point
    outcome = on_npu(RULE, builder.build(y), target)
    assert outcome.after.flash_bytes < outcome.before.flash_bytes


def test_inputs_and_outputs_keep_their_order():
    builder = GraphBuilder()
    assert "free to move" in refusal(RULE, builder.build(builder.conv(builder.input((1, 4, 4, 64)), 64)))

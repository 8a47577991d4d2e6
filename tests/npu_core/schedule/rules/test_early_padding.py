import pytest

from npu_core.schedule.rules.early_padding import RULE
from tests.support import architectures
from tests.support.builder import GraphBuilder
from tests.support.rewriting import U55, between, on_npu, refusal, seeded_cases


@pytest.mark.parametrize(("seed", "dtype", "target"), seeded_cases(8))
def test_a_chain_of_shortcuts_is_widened_once(seed, dtype, target):
    builder = GraphBuilder(dtype, seed)
    x = builder.conv(builder.input((1, 12, 12, 3)), between(builder, 17, 22), activation="RELU")
    x = builder.pool("MAX_POOL_2D", architectures.widening_block(builder, x, between(builder, 1, 5)))
    outcome = on_npu(RULE, builder.build(builder.conv(architectures.widening_block(builder, x, 4), 5)), target)
    assert "PAD" not in outcome.kinds
    assert target != U55 or outcome.speedup > 1.2


def test_a_pad_before_is_widened_and_slopes_follow():
    builder = GraphBuilder()
    x = architectures.prelu(builder, architectures.widening_block(builder, builder.input((1, 8, 8, 16)), 4))
    outcome = on_npu(RULE, builder.build(builder.conv(architectures.widening_block(builder, x, 6), 5)))
    assert outcome.kinds.count("PAD") == 1


@pytest.mark.parametrize(
    ("middle", "extra", "reason"),
    [
        ("RELU", 13, "another brick"),
        ("LOGISTIC", 4, "LOGISTIC would not leave"),
        ("SOFTMAX", 4, "depends on the number"),
    ],
)
def test_refusals(middle, extra, reason):
    builder = GraphBuilder()
    x = builder.unary(middle, builder.conv(builder.input((1, 8, 8, 3)), 20))
    assert reason in refusal(RULE, builder.build(architectures.widening_block(builder, x, extra)))

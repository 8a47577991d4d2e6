import pytest

from npu_core.schedule.rules.late_resize import RULE
from tests.support import architectures
from tests.support.builder import GraphBuilder
from tests.support.rewriting import on_npu, pick, refusal, seeded_cases


@pytest.mark.parametrize(("seed", "dtype", "target"), seeded_cases(8))
def test_pointwise_layers_pass_the_resize(seed, dtype, target):
    builder = GraphBuilder(dtype, seed)
    x = builder.resize(builder.input((1, 9, 8, 32)), pick(builder, 2, 4), half_pixel=pick(builder, False, True))
    x = builder.binary("MUL", builder.conv(x, 16, 1, activation="RELU"), builder.constant((16,)))
    outcome = on_npu(RULE, builder.build(x), target)
    assert outcome.kinds == ["CONV_2D", "MUL", "RESIZE_NEAREST_NEIGHBOR", "RESHAPE"]
    assert outcome.speedup > 1.3


def test_both_halves_of_silu_pass():
    builder = GraphBuilder()
    y = architectures.silu(builder, builder.conv(builder.resize(builder.input((1, 8, 8, 16))), 16, 1))
    assert on_npu(RULE, builder.build(y)).kinds == ["CONV_2D", "LOGISTIC", "MUL", "RESIZE_NEAREST_NEIGHBOR", "RESHAPE"]


@pytest.mark.parametrize(
    ("method", "kernel", "stride", "reason"),
    [
        ("BILINEAR", 1, 1, "rounds"),
        ("NEAREST_NEIGHBOR", 3, 1, "mixes pixels"),
        ("NEAREST_NEIGHBOR", 1, 2, "skips pixels"),
    ],
)
def test_refusals(method, kernel, stride, reason):
    builder = GraphBuilder()
    y = builder.conv(builder.resize(builder.input((1, 4, 4, 8)), 2, method), 8, kernel, stride)
    assert reason in refusal(RULE, builder.build(y))

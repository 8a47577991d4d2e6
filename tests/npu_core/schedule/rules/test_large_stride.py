import pytest

from npu_core.schedule.rules.large_stride import RULE
from tests.support.builder import GraphBuilder
from tests.support.rewriting import (
    between,
    on_npu,
    pick,
    refusal,
    seeded_cases,
)


def test_a_patch_embedding_takes_a_few_commands():
    builder = GraphBuilder()
    outcome = on_npu(RULE, builder.build(builder.conv(builder.input((1, 48, 48, 3)), 32, 4, 4)))
    assert outcome.speedup > 3
    assert outcome.after.flash_bytes < outcome.before.flash_bytes


@pytest.mark.parametrize(("seed", "dtype", "target"), seeded_cases(18))
def test_any_window_runs_on_the_npu(seed, dtype, target):
    builder = GraphBuilder(dtype, seed)
    x = builder.input((1, between(builder, 16, 22), between(builder, 16, 22), 3))
    kernel, stride = (between(builder, 1, 8), between(builder, 1, 8)), pick(builder, 4, 5, (6, 1), (2, 7))
    padding = pick(builder, "SAME", "VALID")
    if seed % 3 == 0:
        y = builder.conv(x, 6, kernel, stride, pick(builder, 1, 1, (2, 1)) if kernel[0] < 5 else 1, padding, "RELU6")
    elif seed % 3 == 1:
        y = builder.depthwise(x, kernel, stride, padding=padding)
    else:
        y = builder.pool(pick(builder, "MAX_POOL_2D", "AVERAGE_POOL_2D"), x, kernel, stride)
    assert on_npu(RULE, builder.build(y), target).after.cpu_operators == 0


@pytest.mark.parametrize(("kernel", "stride", "reason"), [(3, 3, "has its strides"), (7, 4, "move its padding")])
def test_refusals(kernel, stride, reason):
    builder = GraphBuilder()
    y = builder.pool("MAX_POOL_2D", builder.input((1, 16, 16, 8)), kernel, stride, "SAME")
    assert reason in refusal(RULE, builder.build(y))

import numpy as np
import pytest

from npu_core.estimate import Goal
from npu_core.graph import read_model
from npu_core.schedule.rule_selection import select_rewrites
from npu_core.schedule.rules.long_rows import RULE
from tests.support.builder import GraphBuilder
from tests.support.rewriting import (
    U55,
    judge_for,
    on_npu,
    refusal,
    seeded_cases,
)


def heads(shapes, depth, dtype=np.int8, *, alike=True):
    builder = GraphBuilder(dtype)
    outputs = [builder.conv(builder.input((*shape[:3], 8)), shape[3], 1) for shape in shapes]
    for output in outputs if alike else ():
        output.quantisation = outputs[0].q
    return builder.build(builder.concatenate([builder.reshape(y, (1, y.size // depth, depth)) for y in outputs], 1))


def anchors(shape, constant_shape, kind="MUL", dtype=np.int8):
    builder = GraphBuilder(dtype)
    return builder.build(builder.binary(kind, builder.constant(constant_shape), builder.input(shape)))


def test_spelling_out_a_small_constant_gains_only_by_velas_estimate_and_is_not_selected():
    model = anchors((784, 3, 2), (1, 3, 2))
    gain = on_npu(RULE, model).gain
    assert gain.by_count < 1 < gain.by_vela
    assert not select_rewrites(read_model(model), judge_for(), Goal(), rules=[RULE])


@pytest.mark.parametrize(("seed", "dtype", "target"), seeded_cases(6))
def test_a_small_broadcast_constant_is_spelt_out(seed, dtype, target):
    on_npu(RULE, anchors((1, 40, 3, 2), [(40, 1, 1), (3, 2), (2,)][seed % 3], ["SUB", "ADD"][seed // 3], dtype), target)


@pytest.mark.parametrize(("seed", "dtype", "target"), seeded_cases(4))
def test_detection_heads_are_joined_in_long_rows(seed, dtype, target):
    outcome = on_npu(RULE, heads([(1, 16, 16, 8), (1, 8, 8, 12), (1, 4, 4, 12)], 2 + 2 * (seed % 2), dtype), target)
    assert target != U55 or outcome.speedup > 1.5


@pytest.mark.parametrize(("seed", "dtype", "target"), seeded_cases(4))
def test_heads_of_unlike_scales_are_rescaled_in_long_rows_too(seed, dtype, target):
    model = heads([(1, 8, 8, 12), (1, 16, 16, 8), (1, 4, 4, 12)], 2 + 2 * (seed % 2), dtype, alike=False)
    outcome = on_npu(RULE, model, target)
    assert outcome.kinds.count("QUANTIZE") == 2
    assert target != U55 or outcome.speedup > 1.3


def test_refusals():
    assert "grow too much" in refusal(RULE, anchors((1, 128, 128, 2), (2,)))
    builder = GraphBuilder()
    x = builder.input((1, 20, 2))
    assert "interleaves" in refusal(RULE, builder.build(builder.concatenate([x, x], 2)))

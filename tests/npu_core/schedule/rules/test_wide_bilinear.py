import numpy as np
import pytest

from npu_core.estimate import Goal, Limits
from npu_core.graph import read_model
from npu_core.schedule.rule_selection import select_rewrites
from npu_core.schedule.rules.wide_bilinear import RULE
from tests.support.builder import GraphBuilder
from tests.support.rewriting import U55, U85, any_quantisation, judge_for, on_npu, refusal, seeded_cases


def network(shape, dtype=np.int8, seed=0):
    builder = GraphBuilder(dtype, seed)
    x = builder.depthwise(builder.input(shape), 1)
    x.quantisation = any_quantisation(builder, x.q.scale)
    return builder.build(builder.conv(builder.resize(x, 2, "BILINEAR", True), 16))


@pytest.mark.parametrize(("seed", "dtype", "target"), seeded_cases(10, [np.int8, np.int8, np.uint8]))
def test_any_image_and_zero_point(seed, dtype, target):
    height, width = np.random.default_rng(seed).integers(1, 12, 2).tolist()
    model = network((1, height, width, (9, 16, 24, 40, 64)[seed % 5]), dtype, seed)
    assert "RESIZE_BILINEAR" not in on_npu(RULE, model, U55 if target == U85 else target).kinds


def test_it_brings_velas_estimate_down_to_the_count_and_is_kept_for_a_budget():
    model, judge = network((1, 16, 16, 128)), judge_for()
    outcome = on_npu(RULE, model)
    assert outcome.gain.by_vela > 1.5
    assert outcome.gain.by_count == pytest.approx(1, abs=0.1)
    goal = Goal(Limits(cycles=outcome.after.cycles))
    assert select_rewrites(read_model(model), judge, goal, rules=[RULE])


def test_refusals():
    assert "few channels" in refusal(RULE, network((1, 6, 6, 8)))
    assert "one pass" in refusal(RULE, network((1, 6, 6, 16)), U85)

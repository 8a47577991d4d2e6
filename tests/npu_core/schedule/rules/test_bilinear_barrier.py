import pytest

from npu_core.estimate import Goal
from npu_core.graph import read_model
from npu_core.graph.compare import same_outputs
from npu_core.schedule.rule_selection import select_rewrites
from npu_core.schedule.rules.bilinear_barrier import RULE
from npu_core.simulate.verify import verify
from tests.support.builder import GraphBuilder
from tests.support.rewriting import (
    U85,
    judge_for,
    refusal,
)


def network(axis=3, first=False):
    builder = GraphBuilder()
    large = builder.resize(builder.input((1, 4, 4, 16)), 2, "BILINEAR", half_pixel=True)
    skip = builder.conv(builder.input((1, 8, 8, 3)), 16)
    skip.quantisation = large.q
    return builder.build(builder.conv(builder.concatenate([large, skip] if first else [skip, large], axis), 4))


@pytest.mark.parametrize("axis", [1, 2, 3])
def test_it_is_kept_although_it_costs_cycles(axis):
    model = network(axis)
    assert not verify(model, judge_for().judge(model).build.compiled).identical
    (step,) = select_rewrites(read_model(model), judge_for(), Goal(), rules=[RULE])
    assert same_outputs(model, step.candidate.build.model)
    assert verify(model, step.candidate.build.compiled).identical


def test_what_vela_gets_right_is_left():
    assert "from the start" in refusal(RULE, network(first=True))
    assert "four passes" in refusal(RULE, network(), U85)

import pytest

from npu_core.vela import VelaOptions
from tests.support.builder import GraphBuilder
from tests.support.rewriting import U55, U85, judge_for


def from_planes(channels):
    b = GraphBuilder()
    return b.build(b.conv(b.transpose(b.input((1, channels, 24, 32)), (0, 2, 3, 1)), 8, stride=2))


def test_a_transpose_that_vela_understates_is_charged_what_its_stream_counts():
    judge, model = judge_for(U55), from_planes(3)
    candidate = judge.judge(model)
    assert candidate.figures.cycles > 1.5 * judge.compiler.compile(model, VelaOptions()).cycles
    assert candidate.figures.cycles == pytest.approx(judge.counted_cycles(candidate), rel=0.15)
    assert sum(step.cycles for step in candidate.build.steps) == candidate.build.cycles


def test_the_u85_transposes_in_one_operation_and_needs_no_correction():
    judge, model = judge_for(U85), from_planes(3)
    assert judge.judge(model).figures.cycles == judge.compiler.compile(model, VelaOptions()).cycles

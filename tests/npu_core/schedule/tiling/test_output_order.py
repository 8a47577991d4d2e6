import pytest

from npu_core.graph import write_model
from npu_core.graph.compare import interface_difference, same_outputs
from npu_core.schedule.tiling.execution_order import execution_order_of
from npu_core.schedule.tiling.output_order import order_outputs
from npu_core.schedule.tiling.parameters import DEFAULT_PARAMETERS
from npu_core.simulate.verify import verify
from tests.support.builder import GraphBuilder
from tests.support.rewriting import U55, U85, judge_for


def heads(order):
    """One head has a large output, one a large inner tensor, and one neither."""
    b = GraphBuilder()
    x = b.conv(b.input((1, 16, 16, 3)), 16)
    outputs = b.conv(x, 64, 1), b.conv(b.pool("MAX_POOL_2D", b.conv(x, 96, 1)), 2), b.dense(b.mean(x), 3)
    return b.model(*(outputs[index] for index in order))


def reordered(model):
    return order_outputs(model, execution_order_of(model.graph), DEFAULT_PARAMETERS)


@pytest.mark.parametrize("target", [U55, U85])
def test_a_large_output_no_longer_waits_through_the_peak(target):
    model, judge = heads((1, 0, 2)), judge_for(target)
    given, (changed, count) = write_model(model), reordered(model)
    assert count == 2
    assert write_model(model) == given
    assert interface_difference(model.graph, changed.graph) is None
    assert same_outputs(given, write_model(changed))
    before, after = judge.judge(given), judge.judge(write_model(changed))
    assert target == U85 or after.figures.tensor_bytes < before.figures.tensor_bytes - 10_000
    assert verify(given, after.build.compiled).identical


def test_a_good_order_is_left():
    model = heads((0, 1, 2))
    assert reordered(model) == (model, 0)

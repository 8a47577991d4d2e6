import pytest

from npu_core.graph import write_model
from npu_core.graph.compare import interface_difference, same_outputs
from npu_core.schedule.tiling.early_branches import hoist_branches
from npu_core.schedule.tiling.execution_order import execution_order_of
from npu_core.schedule.tiling.parameters import DEFAULT_PARAMETERS
from npu_core.simulate.verify import verify
from tests.support.builder import GraphBuilder
from tests.support.rewriting import U55, U85, judge_for


def detector(head_channels):
    """Two heads read a large feature map, and Vela comes to them after a deep branch with a larger peak."""
    b = GraphBuilder()
    features = b.conv(b.input((1, 16, 16, 3)), 64)
    deep = b.depthwise(features, 3, 2)
    for channels in (64, 32) * 6 + (320, 320, 8):
        deep = b.conv(deep, channels, 1)
    return b.model(*(b.conv(features, head_channels, 1) for _ in range(2)), deep)


def hoisted(model):
    return hoist_branches(model, execution_order_of(model.graph), DEFAULT_PARAMETERS)


@pytest.mark.parametrize("target", [U55, U85])
def test_a_feature_map_no_longer_waits_for_its_heads(target):
    model, judge = detector(4), judge_for(target)
    given, (changed, count) = write_model(model), hoisted(model)
    assert count == 1
    assert interface_difference(model.graph, changed.graph) is None
    assert same_outputs(given, write_model(changed))
    before, after = judge.judge(given), judge.judge(write_model(changed))
    assert target == U85 or after.figures.tensor_bytes < before.figures.tensor_bytes - 10_000
    assert verify(given, after.build.compiled).identical


def test_heads_that_are_as_large_as_their_input_are_left():
    model = detector(32)
    assert hoisted(model) == (model, 0)

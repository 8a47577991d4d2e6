import pytest

from npu_core.graph import write_model
from npu_core.graph.compare import same_outputs
from npu_core.schedule.tiling.execution_order import execution_order_of
from npu_core.schedule.tiling.prepare import group_channels, order_operands, recompute_skips
from tests.support.builder import GraphBuilder
from tests.support.tilings import DTYPES, random_graph


def long_skip(input_channels):
    b = GraphBuilder()
    x = skip = b.conv(
        b.pad(b.input((1, 16, 16, input_channels)), [(0, 0), (1, 1), (1, 1), (0, 0)]), 16, padding="VALID"
    )
    for _ in range(14):
        x = b.conv(x, 16, kernel=1)
    return b.model(b.binary("ADD", x, skip)), skip


def test_a_skip_is_computed_again_just_before_it_is_needed():
    model, skip = long_skip(3)
    prepared, count = recompute_skips(model, execution_order_of(model.graph), [skip])
    flow = execution_order_of(order_operands(prepared).graph)
    assert count == 1
    assert flow.readers[skip] == [1]
    assert flow.nodes[-2].sources == prepared.graph.inputs
    assert same_outputs(write_model(model), write_model(prepared))


def test_a_skip_that_is_no_larger_than_its_origin_is_held():
    model, skip = long_skip(16)
    assert recompute_skips(model, execution_order_of(model.graph), [skip])[1] == 0


@pytest.mark.parametrize(("wide", "groups"), [(96, 3), (40, 3), (16, 1)])
def test_an_expansion_runs_a_few_channels_at_a_time(wide, groups):
    b = GraphBuilder()
    model = b.model(b.depthwise(b.unary("RELU", b.conv(b.input((1, 8, 8, 8)), wide, kernel=1))))
    prepared, _ = group_channels(model, execution_order_of(model.graph), range(3))
    assert sum(op.kind == "DEPTHWISE_CONV_2D" for op in prepared.graph.operators) == groups
    assert same_outputs(write_model(model), write_model(prepared))


@pytest.mark.parametrize("seed", range(100, 118))
def test_preparations_change_no_bit(seed):
    model = random_graph(seed, DTYPES[seed % 3], blocks=5)
    prepared = order_operands(model)
    flow = execution_order_of(prepared.graph)
    prepared, _ = recompute_skips(prepared, flow, flow.writers)
    flow = execution_order_of(prepared.graph)
    prepared, _ = group_channels(prepared, flow, range(len(flow.nodes)))
    assert same_outputs(write_model(model), write_model(prepared), count=2)

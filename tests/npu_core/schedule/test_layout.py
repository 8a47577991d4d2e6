import numpy as np
import pytest

from npu_core.graph import read_model
from npu_core.schedule.layout import Layout, plan_layouts
from tests.support import architectures
from tests.support.builder import GraphBuilder
from tests.support.corpus import corpus_model, corpus_names
from tests.support.layouts import compare_with_vela
from tests.support.models import with_cpu_operator
from tests.support.rewriting import U55, U65, U85, judge_for

BRICKS, ROWS = Layout.NHCWB16, Layout.NHWC


def layouts(builder, *outputs):
    """The plan, once Vela has confirmed it."""
    model = builder.model(*outputs)
    compared, wrong = compare_with_vela(builder.build(*outputs), judge_for())
    assert compared
    assert not wrong
    return {tensor: placement.layout for tensor, placement in plan_layouts(model.graph).items()}


def start(channels=24):
    builder = GraphBuilder()
    return builder, builder.conv(builder.input((1, 12, 12, 3)), channels)


def test_a_chain_has_bricks_inside_and_rows_at_its_edges():
    builder, first = start()
    inner = [first, builder.depthwise(first)]
    inner.append(builder.pool("MAX_POOL_2D", inner[-1]))
    inner.append(builder.unary("ABS", inner[-1]))
    inner.append(builder.binary("MUL", inner[-1], builder.constant((24,))))
    last = builder.conv(inner[-1], 8)
    plan = layouts(builder, last)
    assert [plan[tensor] for tensor in inner] == [BRICKS] * 5
    assert plan[builder.graph.inputs[0]] == plan[last] == ROWS


@pytest.mark.parametrize(("dtype", "size"), [(np.int8, 1), (np.int16, 2)])
def test_the_padding_is_counted(dtype, size):
    builder = GraphBuilder(dtype)
    x = builder.conv(builder.input((1, 10, 10, 3)), 20)
    plan = plan_layouts(builder.model(builder.conv(x, 8)).graph)
    assert (plan[x].stored_bytes, plan[x].padding_bytes) == (3200 * size, 1200 * size)
    assert plan[builder.graph.inputs[0]].padding_bytes == 0


def test_several_consumers_share_bricks_unless_one_is_the_application():
    builder, x = start()
    y = builder.binary("ADD", builder.depthwise(x), builder.conv(x, 24))
    assert layouts(builder, y)[x] == BRICKS
    assert layouts(builder, y, x)[x] == ROWS


def test_several_inputs_are_rows():
    builder = GraphBuilder()
    a, b = builder.input((1, 8, 8, 16)), builder.input((1, 8, 8, 16))
    total = builder.binary("ADD", a, b)
    plan = layouts(builder, builder.conv(total, 8))
    assert (plan[a], plan[b], plan[total]) == (ROWS, ROWS, BRICKS)


@pytest.mark.parametrize(
    ("shape", "expected"), [((1, 12, 6, 48), ROWS), ((1, 6, 24, 24), ROWS), ((12, 12, 24), BRICKS)]
)
def test_a_reshape_keeps_bricks_only_with_its_width_and_depth(shape, expected):
    builder, x = start()
    assert layouts(builder, builder.unary("ABS", builder.reshape(x, shape)))[x] == expected


def test_a_reshape_for_one_of_two_readers_is_a_copy():
    builder, x = start()
    view = builder.reshape(x, (1, 12, 6, 48))
    plan = layouts(builder, builder.conv(view, 8), builder.conv(x, 8))
    assert (plan[x], plan[view]) == (BRICKS, ROWS)


@pytest.mark.parametrize(
    ("begin", "size", "expected"),
    [
        ((0, 2, 0, 0), (1, 6, 12, 32), BRICKS),
        ((0, 0, 2, 0), (1, 12, 6, 32), ROWS),
        ((0, 0, 0, 16), (1, 12, 12, 16), ROWS),
    ],
)
def test_only_a_slice_of_whole_rows_keeps_bricks(begin, size, expected):
    builder, x = start(32)
    assert layouts(builder, builder.conv(builder.slice(x, begin, size), 8))[x] == expected


@pytest.mark.parametrize(
    ("channels", "axis", "expected"), [(16, 3, BRICKS), (24, 3, ROWS), (24, 1, BRICKS), (24, 2, BRICKS)]
)
def test_parts_must_start_on_a_brick(channels, axis, expected):
    builder, x = start(channels)
    joined = builder.concatenate([builder.depthwise(x), builder.conv(x, channels)], axis)
    assert layouts(builder, builder.conv(joined, 8))[joined] == expected


@pytest.mark.parametrize(("activation", "expected"), [("NONE", BRICKS), ("RELU", ROWS)])
def test_an_activation_on_few_channels_ends_bricks(activation, expected):
    builder = GraphBuilder()
    x = builder.conv(builder.input((1, 12, 12, 3)), 4, activation=activation)
    assert layouts(builder, builder.conv(x, 8))[x] == expected


def test_what_the_cpu_touches_is_rows():
    model = with_cpu_operator()
    plan = plan_layouts(read_model(model).graph)
    assert {placement.layout for placement in plan.values()} == {ROWS}
    assert any("DEQUANTIZE runs on the CPU" in placement.reason for placement in plan.values())
    assert not compare_with_vela(model, judge_for())[1]


@pytest.mark.parametrize("target", [U55, U65, U85])
def test_whole_networks(target):
    results = [compare_with_vela(make(size=32), judge_for(target)) for make in architectures.ARCHITECTURES.values()]
    assert sum(len(wrong) for _, wrong in results) <= 0.02 * sum(compared for compared, _ in results)


@pytest.mark.integration
def test_it_agrees_with_vela_on_99_in_100_tensors_of_real_models():
    results = [compare_with_vela(corpus_model(name), judge_for()) for name in corpus_names()]
    assert sum(len(wrong) for _, wrong in results) <= 0.01 * sum(compared for compared, _ in results)


def test_a_variable_that_the_u85_writes_is_in_rows():
    graph = read_model(corpus_model("mww_okay_nabu_streaming")).graph
    stored = [operator.inputs[1] for operator in graph.operators if operator.kind == "ASSIGN_VARIABLE"]
    assert {plan_layouts(graph, "u85")[tensor].layout for tensor in stored} == {ROWS}

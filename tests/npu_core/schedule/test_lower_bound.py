import pytest

from npu_core.graph import read_model
from npu_core.schedule.lower_bound import sram_floor
from npu_core.vela import VelaOptions
from tests.support import architectures
from tests.support.builder import GraphBuilder
from tests.support.models import with_cpu_operator
from tests.support.rewriting import judge_for


def test_all_inputs_count_together():
    builder = GraphBuilder()
    total = builder.binary("ADD", builder.input((1, 8, 8, 4)), builder.input((1, 8, 8, 4)))
    floor = sram_floor(builder.model(builder.conv(total, 1)).graph)
    assert (floor.bytes, floor.reason) == (512, "the inputs are written whole")


def test_outputs_count_without_padding_and_inner_tensors_not_at_all():
    builder = GraphBuilder()
    x = builder.conv(builder.input((1, 8, 8, 1)), 64)
    assert sram_floor(builder.model(builder.conv(x, 3), builder.conv(x, 2)).graph).bytes == 320


def test_a_cpu_operator_holds_whole_tensors():
    graph = read_model(with_cpu_operator()).graph
    floor = sram_floor(graph, graph.operators[1:4])
    assert floor.bytes == 2 * 8 * 8 * 8 * 4
    assert "FLOOR" in floor.reason
    assert floor.bytes <= judge_for().judge(with_cpu_operator()).figures.tensor_bytes


def test_state_comes_on_top():
    builder = GraphBuilder()
    state = builder.activation("state", (1, 8, 8, 4))
    state.is_variable = True
    assert sram_floor(builder.model(builder.binary("ADD", builder.input((1, 8, 8, 4)), state)).graph).bytes == 512


@pytest.mark.parametrize("name", architectures.ARCHITECTURES)
def test_no_build_is_below_it(name):
    model = architectures.ARCHITECTURES[name](size=32)
    assert (
        0
        < sram_floor(read_model(model).graph).bytes
        <= judge_for().judge(model, VelaOptions("Size")).figures.tensor_bytes
    )

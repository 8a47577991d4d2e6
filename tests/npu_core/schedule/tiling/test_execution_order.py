import pytest

from npu_core.estimate import Judge
from npu_core.graph import read_model, write_model
from npu_core.schedule.tiling.execution_order import execution_order_of
from npu_core.target import resolve_target
from tests.support.architectures import ARCHITECTURES
from tests.support.builder import GraphBuilder
from tests.support.models import with_cpu_operator


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_layers_come_in_the_order_that_vela_runs_them(name):
    model = read_model(ARCHITECTURES[name](32))
    build = Judge(resolve_target("ethos-u55-256")).judge(write_model(model)).build
    run = dict.fromkeys(model.graph.operators[s.operator_index] for s in build.steps if s.operator_index is not None)
    planned = [node.operator for node in execution_order_of(model.graph).nodes if node.kind == "CONV_2D"]
    assert planned == [operator for operator in run if operator.kind == "CONV_2D"]


def test_slices_and_a_convolutions_pad_are_seen_through():
    b = GraphBuilder()
    x = b.input((1, 12, 12, 8))
    cropped = b.slice(b.slice(x, (0, 1, 0, 0), (1, 11, 12, 8)), (0, 1, 2, 4), (1, 8, 8, 4))
    model = b.model(b.conv(b.pad(cropped, [(0, 0), (1, 0), (2, 1), (0, 0)]), 8, padding="VALID"))
    (node,) = execution_order_of(model.graph).nodes
    assert (node.reads[0].source, node.reads[0].offsets) == (x, (2, 2, 4))
    assert [access.before for access in node.accesses[:2]] == [1, 2]


def test_float_operators_and_odd_resizes_run_whole():
    assert [bool(node.accesses) for node in execution_order_of(read_model(with_cpu_operator()).graph).nodes] == [
        1,
        0,
        0,
        0,
        1,
    ]
    b = GraphBuilder()
    assert not execution_order_of(b.model(b.resize(b.input((1, 4, 4, 8)), 3)).graph).nodes[0].accesses

"""Every layer of the user's model has its row, whatever the scheduler made of it."""

import numpy as np
import pytest

from npu_core.estimate import Goal, Limits
from npu_core.estimate.subgraphs import profile_subgraphs
from npu_core.graph import Graph, Operator, Tensor, read_model, write_model
from npu_core.graph.operators import WEIGHTED, operands_of
from npu_core.graph.options import make_options
from npu_core.schedule.origins import layer_names
from npu_core.schedule.rules import RULES
from npu_core.schedule.search import search
from npu_core.schedule.tiling.variant import GraphVariant
from npu_core.vela.compiled import read_compiled
from npu_gate.describe.layer_costs import describe_layers
from npu_gate.describe.memory import describe_memory
from tests.support import architectures
from tests.support.builder import GraphBuilder
from tests.support.corpus import corpus_model, corpus_names
from tests.support.models import with_cpu_operator
from tests.support.rewriting import judge_for


def rows_of(source, candidate):
    judge = judge_for()
    profiles = profile_subgraphs(candidate.build, judge.compiler)
    return describe_layers(read_compiled(candidate.build.compiled), profiles, judge.target, source)


def assert_every_layer_has_its_row(source, candidate):
    rows = rows_of(source, candidate)
    assert sum(row.cycles or 0 for row in rows) == pytest.approx(candidate.figures.cycles, abs=len(rows))
    assert sum(row.cycles for row in rows if row.kind == "COPY") <= candidate.figures.cycles / 100
    by_name = {row.name: row for row in rows}
    for operator, name in zip(source.graph.operators, layer_names(source.graph), strict=True):
        row = by_name[name]
        assert row.kind == operator.label
        if operator.kind in WEIGHTED and operands_of(operator).weights.is_constant:
            assert row.weights == operands_of(operator).weights.size
            assert row.macs and row.cycles, row
    return rows


def with_every_rule(source):
    model = source
    for rule in RULES:
        model = result.model if (result := rule.apply(model, judge_for().target)) else model
    return model


def tiled(model):
    """Under the planner's smallest plan that is quick to compile."""
    judge = judge_for()
    variant = GraphVariant(model, judge.judge(write_model(model)), judge, 2000)
    return variant.build(next(e for e in variant.estimates if e.steps < variant.untiled_steps + 60))


@pytest.mark.parametrize("name", architectures.ARCHITECTURES)
def test_rows_survive_every_rule(name):
    source = read_model(architectures.ARCHITECTURES[name](size=32))
    assert_every_layer_has_its_row(source, judge_for().judge(write_model(with_every_rule(source))))


def test_a_convolution_that_a_rule_absorbs_keeps_its_cycles():
    b = GraphBuilder()
    source = b.model(architectures.widening_block(b, b.conv(b.input((1, 16, 16, 3)), 16), 16))
    rule = next(rule for rule in RULES if rule.name == "padded_addition")
    candidate = judge_for().judge(write_model(rule.apply(source, judge_for().target).model))
    row = [row for row in assert_every_layer_has_its_row(source, candidate) if row.kind == "CONV_2D"][-1]
    assert (row.pieces, row.macs) == (2, 16 * 16 * 16 * 32)


@pytest.mark.parametrize("name", [None, "", "same"])
def test_tiles_are_charged_to_their_layers_however_those_are_named(name):
    b = GraphBuilder()
    x = b.conv(b.input((1, 24, 24, 3)), 32)
    source = b.model(b.conv(b.binary("ADD", x, b.conv(b.depthwise(x), 32, kernel=1)), 4, stride=2))
    for tensor in source.graph.tensors() if name is not None else ():
        tensor.name = name
    chosen = search(write_model(source), judge_for(), Goal(Limits(sram_bytes=20_000)), effort="quick").chosen
    rows = assert_every_layer_has_its_row(source, chosen)
    assert len(rows) == 5
    assert max(row.pieces for row in rows) > 1
    profiles = profile_subgraphs(chosen.build, judge_for().compiler)
    memory = describe_memory(read_compiled(chosen.build.compiled), chosen.figures, profiles)
    names = [tensor.name for tensor in memory.peak_tensors]
    assert len(names) == len(set(names))
    assert sum(t.size_bytes for t in memory.peak_tensors) == max(moment.sram_bytes for moment in memory.timeline)


def test_the_steps_of_an_arg_max_are_charged_to_it_though_vela_loses_track_of_them():
    b = GraphBuilder()
    x, classes = b.conv(b.input((1, 8, 8, 4)), 8), Tensor("classes", (1, 8, 8), np.dtype(np.int32))
    b.graph.operators.append(Operator("ARG_MAX", [x, b.integers(3)], [classes], make_options("ArgMax", outputType=2)))
    source = b.model(classes)
    rows = assert_every_layer_has_its_row(source, judge_for().judge(write_model(source)))
    assert [(row.kind, row.on_npu, row.cycles > 0) for row in rows] == [
        ("CONV_2D", True, True),
        ("ARG_MAX", True, True),
    ]


def test_a_cpu_operator_has_its_row_in_its_place():
    model = with_cpu_operator()
    rows = assert_every_layer_has_its_row(read_model(model), judge_for().judge(model))
    assert [row.on_npu for row in rows] == [True, False, False, False, True]


def test_the_main_graph_keeps_its_cycles_beside_an_initialising_subgraph():
    b = GraphBuilder()
    source = b.model(b.conv(b.conv(b.input((1, 8, 8, 4)), 8), 8))
    handle = Tensor("state", (), np.dtype(np.int32))
    start = [Operator("VAR_HANDLE", [], [handle], make_options("VarHandle", sharedName="state"))]
    start.append(Operator("ASSIGN_VARIABLE", [handle, b.constant((1, 8))], []))
    source.subgraphs.append(Graph([], [], start))
    source.graph.operators.insert(0, Operator("CALL_ONCE", [], [], make_options("CallOnce", initSubgraphIndex=1)))
    candidate = judge_for().judge(write_model(source))
    assert sum(step.cycles for step in candidate.build.steps) == candidate.build.cycles > 0
    assert_every_layer_has_its_row(source, candidate)


@pytest.mark.integration
@pytest.mark.parametrize("name", corpus_names())
def test_real_models_keep_their_rows_through_rules_and_tiles(name):
    source = read_model(corpus_model(name))
    model = with_every_rule(source)
    # Planning tiles for the longest and the largest models would take most of the test's time.
    is_small = len(model.graph.operators) < 200 and sum(x.nbytes for x in model.graph.inputs) < 100_000
    assert_every_layer_has_its_row(source, judge_for().judge(write_model(tiled(model) if is_small else model)))

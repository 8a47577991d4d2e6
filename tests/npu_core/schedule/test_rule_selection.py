import numpy as np
import pytest

from npu_core.estimate import Goal, Limits
from npu_core.graph import Operator, Quantisation, Tensor, read_model, write_model
from npu_core.graph.compare import same_outputs
from npu_core.graph.options import make_options
from npu_core.schedule.rewriter.emit import Replacement
from npu_core.schedule.rewriter.rule import Edit, LocalRule
from npu_core.schedule.rule_selection import select_rewrites
from npu_core.schedule.rules import RULES, prelu, separable_maximum
from tests.support import architectures
from tests.support.builder import GraphBuilder
from tests.support.corpus import corpus_model, corpus_names
from tests.support.rewriting import (
    U55,
    U65,
    U85,
    assert_no_further,
    judge_for,
    on_npu,
)


def select(model, goal=None, **how):
    return select_rewrites(read_model(model), judge_for(how.pop("target", U55)), goal or Goal(), **how)


def one_of_each():
    builder = GraphBuilder()
    large = builder.pool("MAX_POOL_2D", builder.input((1, 16, 16, 16)), 9, 1, "SAME")
    return builder.build(large, builder.unary("RELU", builder.input((1, 32, 32, 16))))


def twice(context, operator):
    out = Replacement(operator)
    once = out.repeat(operator, operator.inputs, operator.output.shape)
    return out.edit(out.add("MAX_POOL_2D", [once], out.tensor(once), POINT), "a needless pass")


def either(context, operator):
    return twice(context, operator) if operator.kind == "RELU" else separable_maximum.RULE.rewrite(context, operator)


POINT = make_options("Pool2D", filterHeight=1, filterWidth=1, strideH=1, strideW=1)


@pytest.mark.parametrize(
    "target", [U55, *(pytest.param(t, marks=pytest.mark.integration) for t in ("ethos-u55-64", U65, U85))]
)
@pytest.mark.parametrize("name", architectures.ARCHITECTURES)
def test_whole_networks_get_faster_with_the_same_outputs(name, target):
    model = architectures.ARCHITECTURES[name](size=32)
    stock, steps = judge_for(target).judge(model), select(model, target=target)
    last = steps[-1].candidate
    assert last.figures.cycles < stock.figures.cycles
    assert [rewrite.name for rewrite in last.rewrites] == [step.rule for step in steps]
    assert sum(rewrite.cycles_saved for rewrite in last.rewrites) == stock.figures.cycles - last.figures.cycles
    assert last.build.model == write_model(steps[-1].model)
    assert same_outputs(model, last.build.model)
    assert_no_further(model, stock, last)


def test_only_the_sites_that_gain_are_kept():
    (step,) = select(one_of_each(), rules=[LocalRule("either", "Mixed", {"RELU", "MAX_POOL_2D"}, either)])
    assert [operator.kind for operator in step.model.graph.operators] == ["MAX_POOL_2D", "MAX_POOL_2D", "RELU"]


def test_a_rule_that_loses_is_dropped():
    assert select(one_of_each(), rules=[LocalRule("twice", "Loses", {"RELU"}, twice)]) == []


def test_a_rule_that_vela_fails_on_is_dropped_and_noted(caplog):
    def malformed(context, operator):
        result = Replacement(operator).tensor(operator.output, q=Quantisation.of(9.0))
        shape = Tensor.constant("shape", result.shape, np.int32)
        return Edit(
            {
                operator: [
                    Operator("RESHAPE", [operator.inputs[0], shape], [result]),
                    operator.like([result], operator.outputs),
                ]
            },
            "",
        )

    steps = select(one_of_each(), rules=[LocalRule("malformed", "Fails", {"RELU"}, malformed), separable_maximum.RULE])
    assert [step.rule for step in steps] == ["separable_maximum"]
    assert "malformed was dropped" in caplog.text


def test_a_rule_that_fails_is_dropped_and_noted(caplog):
    broken = LocalRule("broken", "Fails", {"RELU"}, lambda context, operator: operator.inputs[5])
    assert [step.rule for step in select(one_of_each(), rules=[broken, separable_maximum.RULE])] == [
        "separable_maximum"
    ]
    assert "broken was dropped" in caplog.text


def test_a_rule_that_costs_flash_is_dropped_when_flash_is_the_objective():
    builder = GraphBuilder()
    model = builder.build(architectures.prelu(builder, builder.input((1, 24, 24, 96)), high=1.3, symmetric=True))
    assert select(model, rules=[prelu.RULE])
    assert not select(model, Goal(minimise="flash"), rules=[prelu.RULE])


def test_a_gain_that_only_vela_sees_is_dropped():
    """Vela charges a broadcast operand for every value; the NPU fetches it once for each block."""

    def staged(context, operator):
        out, (x, constant) = Replacement(operator), operator.inputs
        copy = out.add("MAXIMUM", [constant, constant], out.tensor(constant))
        return out.edit(out.repeat(operator, [x, copy], x.shape), "")

    builder = GraphBuilder()
    model = builder.build(builder.binary("MUL", builder.input((1, 8, 8, 64)), builder.constant((64,))))
    rule = LocalRule("staged", "Seems to gain", {"MUL"}, staged)
    assert on_npu(rule, model).gain.by_vela > 1.5
    assert select(model, rules=[rule]) == []


def test_a_rewrite_that_counts_slightly_worse_is_kept_only_to_meet_a_budget_that_vela_overstates():
    builder = GraphBuilder()
    model = builder.build(architectures.prelu(builder, builder.input((1, 24, 24, 96)), symmetric=True))
    outcome = on_npu(prelu.RULE, model)
    assert 0.99 < outcome.gain.by_count < 1 < outcome.gain.by_vela
    assert not select(model, rules=[prelu.RULE])
    (step,) = select(model, Goal(Limits(cycles=outcome.before.cycles // 2)), rules=[prelu.RULE])
    assert step.candidate.rewrites[0].confirmed_cycles_saved <= 0 < step.candidate.rewrites[0].cycles_saved


def test_quick_applies_all_rules_in_one_step():
    model = architectures.prelu_network(size=32)
    (step,) = select(model, effort="quick")
    assert "prelu" in step.rule
    assert same_outputs(model, step.candidate.build.model)


def test_the_same_model_gives_the_same_bytes():
    first, second = (select(architectures.encoder_decoder(size=16))[-1].candidate.build.model for _ in range(2))
    assert first == second


def test_layers_without_names_are_still_rewritten():
    model = read_model(architectures.prelu_network(size=32))
    for tensor in model.graph.tensors():
        tensor.name = ""
    assert same_outputs(write_model(model), select(write_model(model))[-1].candidate.build.model)


@pytest.mark.integration
@pytest.mark.parametrize("name", corpus_names())
def test_all_rules_together_keep_the_outputs_of_real_models(name):
    original = corpus_model(name)
    model = read_model(original)
    for rule in RULES:
        if result := rule.apply(model, judge_for().target):
            model = result.model
    assert same_outputs(original, write_model(model), count=1)

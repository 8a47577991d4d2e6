import numpy as np

from npu_core.graph import Operator, Quantisation, Tensor, read_model, write_model
from npu_core.graph.options import make_options
from npu_core.graph.reference import ReferenceRunner
from npu_core.schedule.rules.affine_chain import RULE
from tests.support.builder import GraphBuilder
from tests.support.rewriting import (
    any_quantisation,
    judge_for,
    on_npu,
    pick,
    refusal,
)


def test_a_constant_for_each_channel_becomes_weights():
    builder = GraphBuilder()
    outcome = on_npu(
        RULE, builder.build(builder.binary("MUL", builder.input((1, 32, 32, 64)), builder.constant((64,))))
    )
    assert outcome.kinds == ["DEPTHWISE_CONV_2D"]
    assert outcome.speedup > 1


def test_a_requantisation_and_its_undoing_go():
    builder = GraphBuilder()
    x = builder.conv(builder.input((1, 8, 8, 8)), 8)
    x.quantisation = Quantisation.of(0.04, -128)
    unsigned = Tensor("unsigned", x.shape, np.dtype(np.uint8), Quantisation.of(0.04, 0))
    builder.graph.operators.append(Operator("QUANTIZE", [x], [unsigned]))
    back = builder.operator("QUANTIZE", [unsigned], x.shape, None, x.q)
    assert on_npu(RULE, builder.build(builder.conv(back, 8))).kinds == ["CONV_2D", "CONV_2D"]


def test_a_float_island_comes_onto_the_npu():
    builder = GraphBuilder()
    x = builder.input((1, 30, 5))
    real, negated = (Tensor(name, x.shape, np.dtype(np.float32)) for name in ("real", "negated"))
    builder.graph.operators += [Operator("DEQUANTIZE", [x], [real]), Operator("NEG", [real], [negated])]
    outcome = on_npu(RULE, builder.build(builder.operator("QUANTIZE", [negated], x.shape)))
    assert (outcome.before.cpu_operators, outcome.after.cpu_operators) == (3, 0)


def test_whatever_is_fitted_is_exact_and_most_are():
    fitted = 0
    for seed in range(40):
        builder = GraphBuilder(seed=seed)
        x, constant = builder.input((1, 16, 16, 6)), builder.constant(pick(builder, (6,), (1, 1, 1, 6), (1,)))
        operands = pick(builder, (x, constant), (constant, x))
        y = builder.binary(pick(builder, "ADD", "SUB", "MUL"), *operands, pick(builder, "NONE", "RELU", "RELU6"))
        x.quantisation, y.quantisation = any_quantisation(builder), any_quantisation(builder)
        model = builder.build(y)
        if result := RULE.apply(read_model(model), judge_for().target):
            fitted += 1
            values = np.arange(-128, 128, dtype=np.int8).repeat(6).reshape(1, *x.shape)
            ours = ReferenceRunner(write_model(result.model)).run([values])
            np.testing.assert_array_equal(ours, ReferenceRunner(model).run([values]))
            if seed % 4 == 0:
                on_npu(RULE, model)
    assert fitted >= 32


def test_an_intermediate_that_is_an_output_stays():
    builder = GraphBuilder()
    first = builder.binary("MUL", builder.input((1, 8, 8, 8)), builder.constant((8,)))
    on_npu(RULE, builder.build(first, builder.binary("ADD", first, builder.constant((8,)))))


def test_a_factor_that_only_changes_the_scale_stays_a_pass():
    builder = GraphBuilder()
    x, half = builder.input((1, 8, 8, 8)), Tensor.constant("half", [1], np.int8, Quantisation.of(0.5))
    y = builder.operator("MUL", [x, half], x.shape, make_options("Mul"), Quantisation.of(x.q.scale / 2, x.q.zero_point))
    assert on_npu(RULE, builder.build(y)).kinds == ["DEPTHWISE_CONV_2D"]


def test_a_lone_requantisation_is_left():
    builder = GraphBuilder()
    x = builder.input((1, 8, 8, 8))
    assert "single pass" in refusal(RULE, builder.build(builder.operator("QUANTIZE", [x], x.shape)))


def test_a_square_is_no_line():
    builder = GraphBuilder()
    x = builder.input((1, 8, 8, 8))
    assert refusal(RULE, builder.build(builder.binary("MUL", x, x)))

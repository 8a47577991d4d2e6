import numpy as np
import pytest

from npu_core.graph import Operator
from npu_core.graph.options import make_options
from npu_core.schedule.rules.transposes import RULE
from tests.support import architectures
from tests.support.builder import GraphBuilder
from tests.support.rewriting import (
    U55,
    on_npu,
    refusal,
    seeded_cases,
)

TO_NCHW, TO_NHWC = (0, 3, 1, 2), (0, 2, 3, 1)


def conv(builder, x, channels):
    """As exported from PyTorch."""
    return builder.transpose(builder.conv(builder.transpose(x, TO_NHWC), channels), TO_NCHW)


@pytest.mark.parametrize(("seed", "dtype", "target"), seeded_cases(5, [np.int8]))
def test_only_the_transposes_at_the_edges_stay(seed, dtype, target):
    builder = GraphBuilder(dtype, seed)
    first = architectures.silu(builder, conv(builder, builder.input((1, 3, 10, 12)), 16))
    x = builder.binary("ADD", first, conv(builder, first, 16))
    x = builder.binary("MUL", builder.concatenate([x, first], 1), builder.constant((32, 1, 1)))
    x = builder.pad(builder.slice(x, (0, 4, 0, 1), (1, 20, 9, 10)), [(0, 0), (0, 0), (1, 0), (0, 2)])
    outcome = on_npu(RULE, builder.build(conv(builder, x, 4)), target)
    assert outcome.kinds.count("TRANSPOSE") == 2
    assert target != U55 or outcome.speedup > 1.1


@pytest.mark.parametrize(("axes", "keep"), [((2, 3), False), ((2, 3), True), ((3,), False), ((-1,), True)])
def test_a_mean_over_pixels_comes_onto_the_npu(axes, keep):
    builder = GraphBuilder()
    x = conv(builder, builder.input((1, 3, 5, 6)), 16)
    shape = np.zeros(x.shape).sum(axes, keepdims=keep).shape
    y = builder.operator("MEAN", [x, builder.integers(axes)], shape, make_options("Reducer", keepDims=keep))
    outcome = on_npu(RULE, builder.build(y))
    assert (outcome.before.cpu_operators, outcome.after.cpu_operators) == (1, 0)


def test_a_split_passes():
    builder = GraphBuilder()
    x = conv(builder, builder.input((1, 3, 5, 6)), 16)
    halves = [builder.activation(name, (1, 8, 5, 6), x.q) for name in ("left", "right")]
    builder.graph.operators.append(
        Operator("SPLIT", [builder.integers(1), x], halves, make_options("Split", numSplits=2))
    )
    assert on_npu(RULE, builder.build(conv(builder, builder.binary("ADD", *halves), 4))).kinds.count("TRANSPOSE") == 2


def test_a_dense_layer_takes_the_transpose_into_its_weights():
    builder = GraphBuilder()
    x = builder.transpose(builder.conv(builder.input((1, 4, 5, 3)), 6), TO_NCHW)
    assert "TRANSPOSE" not in on_npu(RULE, builder.build(builder.dense(builder.reshape(x, (1, x.size)), 7))).kinds


def test_an_operand_in_another_order_is_refused():
    builder = GraphBuilder()
    y = builder.binary("ADD", builder.transpose(builder.input((1, 4, 4, 4)), TO_NCHW), builder.input((1, 4, 4, 4)))
    assert "not transposed alike" in refusal(RULE, builder.build(y))

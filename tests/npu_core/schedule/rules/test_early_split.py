import numpy as np
import pytest

from npu_core.graph import Operator
from npu_core.graph.options import make_options
from npu_core.schedule.rules.early_split import RULE
from tests.support import architectures
from tests.support.builder import GraphBuilder
from tests.support.rewriting import (
    U55,
    on_npu,
    refusal,
    seeded_cases,
)


def halves(builder, x, how):
    shape = (*x.shape[:3], 16)
    if how == "SLICE":
        return [builder.slice(x, (0, 0, 0, start), shape) for start in (0, 16)]
    if how == "STRIDED_SLICE":
        bounds = [([0, 0, 0, 9], [0, 0, 0, 16], 15, 7), ([0, 0, 0, -16], [0, 0, 0, 0], 7, 15)]
        return [
            builder.operator(
                how,
                [x, *map(builder.integers, (begin, end, [1] * 4))],
                shape,
                make_options("StridedSlice", beginMask=first, endMask=last),
                x.q,
            )
            for begin, end, first, last in bounds
        ]
    parts = [builder.activation(name, shape, x.q) for name in ("left", "right")]
    builder.graph.operators.append(Operator(how, [builder.integers(3), x], parts, make_options("Split", numSplits=2)))
    return parts


def c2f(how, dtype=np.int8, also=None):
    builder = GraphBuilder(dtype)
    sums = builder.conv(builder.input((1, 24, 24, 16)), 32, 1)
    x = architectures.silu(builder, sums)
    left, right = halves(builder, x, how)
    inner = builder.binary("ADD", right, builder.conv(right, 16))
    inner.quantisation = x.q
    extra = {None: [], "whole": [builder.conv(x, 4)], "sums": [sums]}[also]
    builder.graph.outputs = [builder.conv(builder.concatenate([left, right, inner]), 16, 1), *extra]
    builder.graph.remove_dead_operators()
    return builder.build(*builder.graph.outputs)


@pytest.mark.parametrize(("seed", "dtype", "target"), seeded_cases(6, [np.int8, np.uint8]))
def test_each_part_gets_its_own_convolution(seed, dtype, target):
    outcome = on_npu(RULE, c2f(["SPLIT", "SLICE", "STRIDED_SLICE"][seed % 3], dtype), target)
    assert outcome.kinds[:6] == ["CONV_2D", "LOGISTIC", "MUL"] * 2
    assert target != U55 or outcome.speedup > 1.03


@pytest.mark.parametrize(("also", "reason"), [("whole", "whole tensor is needed"), ("sums", "other readers")])
def test_refusals(also, reason):
    assert reason in refusal(RULE, c2f("SPLIT", also=also))

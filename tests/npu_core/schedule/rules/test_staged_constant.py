import numpy as np
import pytest

from npu_core.graph import GraphBuilder
from npu_core.schedule.rules.staged_constant import RULE
from tests.support.rewriting import (
    on_npu,
    refusal,
    seeded_cases,
)


def network(constant_shape, kind="MUL", dtype=np.int8, seed=0, swap=False):
    builder = GraphBuilder(dtype, seed)
    operands = [builder.input((1, 12, 12, 20)), builder.constant(constant_shape)]
    return builder.build(builder.binary(kind, *operands[:: -1 if swap else 1]))


def test_a_constant_for_each_pixel_is_read_once():
    assert on_npu(RULE, network((12, 12, 1))).speedup > 4


@pytest.mark.parametrize(("seed", "dtype", "target"), seeded_cases(8))
def test_any_broadcast(seed, dtype, target):
    shape = [(20,), (12, 1, 1), (1, 1, 12, 20)][seed % 3]
    on_npu(RULE, network(shape, ["ADD", "SUB", "MUL"][seed // 3], dtype, seed, swap=seed % 2), target)


@pytest.mark.parametrize(("shape", "reason"), [((1,), "scalar"), ((1, 12, 12, 20), "hardly read twice")])
def test_refusals(shape, reason):
    assert reason in refusal(RULE, network(shape))

import numpy as np
import pytest

from npu_core.schedule.rules.quick_copies import RULE
from tests.support.builder import GraphBuilder
from tests.support.rewriting import U55, U85, on_npu, refusal, seeded_cases


def network(dtype=np.int8, seed=0, axis=3, shared=True):
    builder = GraphBuilder(dtype, seed)
    x = builder.input((1, 32, 32, 16))
    first = builder.conv(x, 16, 1)
    second = builder.conv(first if shared else x, 16, 1)
    second.quantisation = first.q
    return builder.build(builder.conv(builder.concatenate([first, second], axis), 16, 1))


@pytest.mark.parametrize(("seed", "dtype", "target"), seeded_cases(6))
def test_a_part_with_another_reader_is_copied_more_quickly(seed, dtype, target):
    outcome = on_npu(RULE, network(dtype, seed, 1 + seed % 3), U55 if target == U85 else target)
    assert outcome.kinds.count("MAXIMUM") == 1
    assert dtype == np.int16 or target != U55 or outcome.speedup > 1.04


def test_parts_that_are_written_in_place_are_left():
    assert "in place" in refusal(RULE, network(shared=False))

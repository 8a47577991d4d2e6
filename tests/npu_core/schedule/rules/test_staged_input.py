import numpy as np
import pytest

from npu_core.schedule.rules.staged_input import RULE
from tests.support.builder import GraphBuilder
from tests.support.rewriting import U65, U85, between, on_npu, pick, refusal, seeded_cases


def stem(builder, shape, padded=False):
    x = builder.input(shape)
    x = builder.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)]) if padded else x
    return builder.build(builder.mean(builder.conv(x, 16, 3, 2, padding="VALID" if padded else "SAME")))


@pytest.mark.parametrize(("seed", "dtype", "target"), seeded_cases(8, [np.int8, np.int8, np.int16]))
def test_any_narrow_image(seed, dtype, target):
    builder = GraphBuilder(dtype, seed)
    shape = (1, between(builder, 5, 40), between(builder, 5, 40), pick(builder, 1, 2, 3))
    assert "MAXIMUM" in on_npu(RULE, stem(builder, shape, seed % 2), U65 if target == U65 else U85).kinds


@pytest.mark.parametrize("target", [U65, U85])
def test_a_picture_arrives_sooner(target):
    assert on_npu(RULE, stem(GraphBuilder(), (1, 128, 128, 3)), target).speedup > 1.2


def test_refusals():
    assert "in SRAM already" in refusal(RULE, stem(GraphBuilder(), (1, 16, 16, 3)))
    assert "too large" in refusal(RULE, stem(GraphBuilder(), (1, 400, 400, 3)), U85)

import numpy as np
import pytest

from npu_core.graph.options import make_options
from npu_core.schedule.rules.pixel_shuffle import RULE
from tests.support.builder import GraphBuilder
from tests.support.rewriting import (
    on_npu,
    refusal,
    seeded_cases,
)


def network(kind, shape, result, block, dtype=np.int8):
    builder = GraphBuilder(dtype)
    x, options = builder.input(shape), make_options(kind.title().replace("_", ""), blockSize=block)
    return builder.build(builder.operator(kind, [x], result, options, x.q))


@pytest.mark.parametrize(("seed", "dtype", "target"), seeded_cases(6, [np.int8, np.uint8]))
def test_both_directions_come_onto_the_npu(seed, dtype, target):
    block, depth = 2 + seed % 3, 1 + 3 * seed
    deep, wide = (1, 3, 4, depth * block**2), (1, 3 * block, 4 * block, depth)
    for model in (
        network("DEPTH_TO_SPACE", deep, wide, block, dtype),
        network("SPACE_TO_DEPTH", wide, deep, block, dtype),
    ):
        assert on_npu(RULE, model, target).after.cpu_operators == 0


def test_a_batch_is_refused():
    assert "one quantised image" in refusal(RULE, network("DEPTH_TO_SPACE", (2, 2, 2, 4), (2, 4, 4, 1), 2))

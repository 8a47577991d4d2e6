import numpy as np
import pytest

from npu_core.schedule.rules.tiled_upsampling import RULE
from tests.support.builder import GraphBuilder
from tests.support.rewriting import (
    U55,
    on_npu,
    refusal,
    seeded_cases,
)


def tile(builder, x, multiples):
    return builder.operator("TILE", [x, builder.integers(multiples)], np.multiply(x.shape, multiples), None, x.q)


def network(rows=2, columns=2, dtype=np.int8, whole_rows=False):
    """As Keras 3 exports UpSampling2D, unless it repeats `whole_rows` in place of pixels."""
    builder = GraphBuilder(dtype)
    x = builder.conv(builder.input((1, 6, 5, 3)), 16)
    x = tile(builder, builder.reshape(x, (1, 6, 1, 5, 16)), (1, 1, rows, 1, 1))
    x = builder.reshape(x, (1, 6 * rows, 1, 5, 16) if whole_rows else (1, 6 * rows, 5, 1, 16))
    x = tile(builder, x, (1, 1, columns, 1, 1) if whole_rows else (1, 1, 1, columns, 1))
    return builder.build(builder.conv(builder.reshape(x, (1, 6 * rows, 5 * columns, 16)), 4, 1))


@pytest.mark.parametrize(("seed", "dtype", "target"), seeded_cases(5, [np.int8, np.uint8]))
def test_it_becomes_a_resize(seed, dtype, target):
    outcome = on_npu(RULE, network(2 << seed % 2, 2 << seed % 2, dtype), target)
    assert outcome.kinds == ["CONV_2D", "RESIZE_NEAREST_NEIGHBOR", "CONV_2D"]
    assert target != U55 or outcome.speedup > 1.3


@pytest.mark.parametrize("how", [{"rows": 3, "columns": 3}, {"columns": 4}, {"whole_rows": True}])
def test_other_repetitions_are_left(how):
    assert "repeats pixels" in refusal(RULE, network(**how))

import numpy as np
import pytest

from npu_core.graph import read_model, write_model
from npu_core.graph.reference import ReferenceRunner
from npu_core.schedule.rules.row_sums import ROW_SUMS
from tests.support.builder import GraphBuilder
from tests.support.rewriting import (
    U55,
    U85,
    any_quantisation,
    judge_for,
    on_npu,
    refusal,
    rewritten,
)


def network(kind, shape, seed=0, dtype=np.int8):
    builder = GraphBuilder(dtype, seed)
    x = builder.input(shape)
    x.quantisation = any_quantisation(builder)
    y = builder.mean(x) if kind == "MEAN" else builder.pool(kind, x, shape[1:3], 1)
    if kind == "MEAN":
        y.quantisation = any_quantisation(builder, x.q.scale)
    return builder.build(y)


def images_with_totals(totals, height, width):
    """One channel for each total."""
    level, extra = np.divmod(totals, height * width)
    return (level + (np.arange(height * width)[:, None] < extra)).astype(np.int8).reshape(1, 1, height, width, -1)


@pytest.mark.parametrize("kind", ["AVERAGE_POOL_2D", "MEAN"])
@pytest.mark.parametrize(
    ("seed", "height", "width"), [(0, 2, 1), (1, 4, 4), (2, 7, 7), (3, 5, 6), (4, 3, 8), (5, 8, 8)]
)
def test_every_total(kind, seed, height, width):
    totals = np.arange(-128 * height * width, 127 * height * width + 1)
    model, images = network(kind, (1, height, width, len(totals)), seed), images_with_totals(totals, height, width)
    ours = ReferenceRunner(write_model(rewritten(ROW_SUMS, model))).run([images])
    np.testing.assert_array_equal(ours, ReferenceRunner(model).run([images]))


@pytest.mark.parametrize(("height", "width"), [(25, 5), (64, 64), (36, 64)])
def test_both_sides_of_every_half_of_a_large_pool(height, width):
    count = height * width
    totals = (np.arange(-128, 127)[:, None] * count + count // 2 + np.array([-1, 0, 1])).ravel()
    model, images = (
        network("AVERAGE_POOL_2D", (1, height, width, len(totals))),
        images_with_totals(totals, height, width),
    )
    ours = ReferenceRunner(write_model(ROW_SUMS.apply(read_model(model), judge_for().target).model)).run([images])
    np.testing.assert_array_equal(ours, ReferenceRunner(model).run([images]))


@pytest.mark.parametrize("target", [U55, U85])
@pytest.mark.parametrize(("kind", "size"), [("AVERAGE_POOL_2D", 2), ("AVERAGE_POOL_2D", 128), ("MEAN", 7)])
def test_on_the_npu(kind, size, target):
    assert on_npu(ROW_SUMS, network(kind, (1, size, size, 16)), target).after.cpu_operators == 0


def test_refusals():
    assert "16 bits" in refusal(ROW_SUMS, network("MEAN", (1, 2, 300, 4)))
    assert "int8" in refusal(ROW_SUMS, network("MEAN", (1, 4, 4, 4), dtype=np.uint8))

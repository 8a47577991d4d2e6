import numpy as np
import pytest

from npu_core.estimate import Goal, Limits
from npu_core.graph import Quantisation
from npu_core.schedule.rules.padded_maximum import RULE
from npu_core.schedule.search import search
from tests.support.builder import GraphBuilder
from tests.support.rewriting import between, judge_for, on_npu, pick, refusal, seeded_cases


def stem(builder, height, width, kernel=3, stride=2, zero_point=None, after=1):
    """A convolution and a pooling, both padded as PyTorch pads them."""
    reach = kernel // 2
    x = builder.pad(builder.input((1, height, width, 3)), [(0, 0), (reach, reach), (reach, reach), (0, 0)])
    x = builder.conv(x, 24, kernel, stride, padding="VALID", activation="RELU")
    x.quantisation = Quantisation.of(x.q.scale, np.iinfo(builder.dtype).min if zero_point is None else zero_point)
    x = builder.pool("MAX_POOL_2D", builder.pad(x, [(0, 0), (1, after), (1, after), (0, 0)]), 3, 2)
    return builder.build(builder.conv(x, 8, 1))


@pytest.mark.parametrize(("seed", "dtype", "target"), seeded_cases(12, [np.int8, np.int8, np.uint8]))
def test_any_size_and_convolution(seed, dtype, target):
    builder = GraphBuilder(dtype, seed)
    sizes = between(builder, 9, 30), between(builder, 9, 30)
    model = stem(builder, *sizes, pick(builder, 3, 5, 7), between(builder, 1, 2), after=seed % 2)
    assert on_npu(RULE, model, target).kinds.count("PAD") <= 1


def test_a_pytorch_stem_needs_less_sram_at_no_cost():
    model, judge = stem(GraphBuilder(), 128, 128), judge_for()
    stock = judge.stock(model, Goal(minimise="sram"))[0].figures
    found = search(model, judge, Goal(Limits(cycles=stock.cycles), minimise="sram")).chosen.figures
    assert found.cycles <= stock.cycles
    assert found.tensor_bytes < 0.7 * stock.tensor_bytes


def test_a_border_that_could_win_is_left():
    assert "could be the maximum" in refusal(RULE, stem(GraphBuilder(), 16, 16, zero_point=0))

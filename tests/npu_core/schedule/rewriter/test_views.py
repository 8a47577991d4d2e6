from itertools import product

import numpy as np
import pytest

from npu_core.graph import read_model, write_model
from npu_core.graph.compare import same_outputs
from npu_core.schedule.layout import Layout
from npu_core.schedule.layout_cost import FeatureMap
from npu_core.schedule.rewriter.emit import Replacement, divisors
from npu_core.schedule.rewriter.rule import RewriteContext
from npu_core.schedule.rewriter.views import view_shape, viewable
from tests.support.builder import GraphBuilder
from tests.support.rewriting import (
    between,
    judge_for,
    pick,
    seeded_cases,
)


@pytest.mark.parametrize(("seed", "dtype", "target"), seeded_cases(12))
def test_a_convolution_is_exact_in_every_pair_of_views_that_it_accepts(seed, dtype, target):
    builder = GraphBuilder(dtype, seed)
    x = builder.input((1, 5, 24, pick(builder, 1, 3, 4)))
    kernel, window = (2, between(builder, 1, 5)), pick(builder, {}, {"stride": 2}, {"stride": 3}, {"dilation": 2})
    y = builder.conv(x, 2, kernel, **window) if seed % 3 else builder.depthwise(x, kernel, **window)
    original, accepted = builder.build(y), 0
    for depth_in, pixels in product(divisors(24 * x.shape[3], 12), (1, 2, 4)):
        model = read_model(original)
        (operator,) = model.graph.operators
        node = viewable(RewriteContext(model.graph, judge_for(target).target), operator)
        source, result = view_shape(x, depth_in), view_shape(y, pixels * y.shape[3])
        if np.isfinite(
            node.cycles(judge_for(target).target, [FeatureMap(source, Layout.NHWC)], FeatureMap(result, Layout.NHWC))
        ):
            out, accepted = Replacement(operator), accepted + 1
            model.graph.operators = out.finish(node.emit(out, [out.reshape(node.sources[0], (1, *source))], result[2]))
            assert same_outputs(original, write_model(model), count=1)
    assert accepted >= 3

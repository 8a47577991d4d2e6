import numpy as np
import pytest

from npu_core.hardware.operations import Kernel
from npu_core.schedule.layout import Layout
from npu_core.schedule.layout_cost import FeatureMap, convolution_cycles, elementwise_cycles
from tests.support.builder import GraphBuilder
from tests.support.rewriting import between, judge_for, pick


@pytest.mark.parametrize("target", ["ethos-u55-256", "ethos-u55-128"])
def test_convolutions_cost_about_what_vela_says(target):
    judge, ratios = judge_for(target), []
    for seed in range(12):
        builder = GraphBuilder(seed=seed)
        x = builder.input((1, between(builder, 32, 64), between(builder, 32, 64), pick(builder, 3, 8, 16, 24, 48)))
        size, stride, depthwise = pick(builder, 1, 3, 5), pick(builder, 1, 2), seed % 3 == 0
        y = builder.depthwise(x, size, stride) if depthwise else builder.conv(x, pick(builder, 8, 16, 40), size, stride)
        (step,) = judge.judge(builder.build(y)).build.steps
        maps = (FeatureMap(tensor.shape[1:], Layout.NHWC) for tensor in (x, y))
        ours = convolution_cycles(
            judge.target, *maps, Kernel(size, size, stride, stride), step.weight_bytes, depthwise=depthwise
        )
        ratios.append(ours / step.unstalled_cycles)
    assert np.median(np.abs(np.log(ratios))) < 0.08
    assert 0.7 < min(ratios) <= max(ratios) < 1.3


def test_half_empty_bricks_double_an_addition():
    def cycles(layout):
        data = FeatureMap((32, 32, 8), layout)
        return elementwise_cycles(judge_for().target, "ADD", [data, data], data, table=False)

    assert cycles(Layout.NHCWB16) == 2 * cycles(Layout.NHWC)

import numpy as np
import pytest

from npu_core.compress.float_model.network import FloatModel
from npu_core.compress.methods.early_stride import EarlyStride, advance_stride, possible_early_strides
from npu_core.graph import read_model
from npu_core.graph.reference import ReferenceRunner
from tests.support.builder import GraphBuilder


def chain(builder, shape, ending):
    x = builder.conv(builder.depthwise(builder.input(shape)), 8, 1, activation="RELU")
    x = builder.unary("LEAKY_RELU", builder.depthwise(x, int(builder.random.choice([3, 5]))))
    if ending == "stride":
        return builder.conv(x, 4, stride=2)
    return builder.mean(x) if ending == "mean" else builder.pool("AVERAGE_POOL_2D", x, shape[1:3], shape[1:3])


@pytest.mark.parametrize("ending", ["stride", "mean", "pool"])
@pytest.mark.parametrize("seed", range(4))
def test_a_smooth_signal_keeps_its_answer_with_half_the_rows(seed, ending):
    builder, axis = GraphBuilder(seed=seed), 1 + seed % 2
    shape = (1, 40 + seed // 2, 36 + seed // 2, 4)
    model = builder.build(chain(builder, shape, ending))
    network = FloatModel(read_model(model))
    assert EarlyStride(0, axis) in possible_early_strides(network)
    advance_stride(network, EarlyStride(0, axis))
    assert network.graph.operators[2].output.shape[axis] == -(-shape[axis] // 2)

    rows, columns, channels = np.indices(shape[1:])
    wave = (
        np.sin(np.pi * rows / shape[1]) * np.sin(np.pi * columns / shape[2]) * np.cos(rows / 6 + columns / 6 + channels)
    )
    sample = builder.graph.inputs[0].quantise(2 * wave)[None, None]
    y = builder.graph.outputs[0]
    before, after = (y.dequantise(ReferenceRunner(data).run([sample])[0]) for data in (model, network.export()))
    assert np.mean((before - after) ** 2) < 0.01 * np.mean(before**2) + y.q.scale**2


def test_nothing_is_halved_that_keeps_its_positions():
    builder = GraphBuilder()
    x = builder.conv(builder.input((1, 16, 16, 4)), 8)
    shortcut = builder.mean(builder.binary("ADD", x, builder.conv(x, 8)))
    network = FloatModel(read_model(builder.build(shortcut, builder.conv(builder.input((1, 16, 16, 4)), 8))))
    assert {change.start for change in possible_early_strides(network)} == {0}

"""Where TFLM rounds unlike LiteRT, our kernels give the real TFLM's bytes."""

import numpy as np
import pytest

from npu_core.graph import ABSENT, Quantisation, read_model
from npu_core.graph.compare import probes_for
from npu_core.graph.reference import ReferenceRunner
from npu_core.simulate import Simulator
from npu_core.simulate.verify import same_values
from tests.support.builder import GraphBuilder
from tests.support.exports import fused_lstm
from tests.support.micro import on_tflm


def dense(dtype, variant, seed):
    b = GraphBuilder(dtype, seed)
    y = b.dense(b.input((200, 30)), 64, ("NONE", "RELU6")[seed % 2])
    x, weights, bias = inputs = b.graph.operators[-1].inputs
    if variant == "per_channel":
        weights.quantisation = Quantisation.of(weights.q.scale * b.random.uniform(0.5, 2, 64))
        bias.quantisation = Quantisation.of(weights.q.scales * np.float32(x.q.scale))
    elif variant == "no_bias":
        inputs[2] = ABSENT
    elif variant == "narrow_bias":
        inputs[2] = bias.derive("narrow", data=bias.values.astype(np.int32))
    elif variant == "computed_weights":
        inputs[1:] = b.input(weights.shape), ABSENT
        y.quantisation = Quantisation.of(10 * y.q.scale, y.q.zero_point)
    return b.build(y)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("dtype", "variant"),
    [
        *((np.int8, variant) for variant in ("plain", "per_channel", "no_bias", "computed_weights")),
        *((np.int16, variant) for variant in ("plain", "per_channel", "no_bias", "narrow_bias")),
    ],
)
def test_fully_connected(dtype, variant, seed):
    model = dense(dtype, variant, seed)
    inputs = probes_for(read_model(model).graph)
    ours = Simulator(model).run(inputs)
    assert same_values(ours, on_tflm(model, inputs))
    assert not same_values(ours, ReferenceRunner(model).run(inputs))


@pytest.mark.parametrize(
    "form",
    [
        {},
        {"seed": 1, "batch": 3, "cell_exponent": -12, "clip": 0.5},
        {"seed": 2, "batch": 2, "time_major": True, "cell_exponent": -14, "clip": 0.0},
        {"seed": 3, "cell_exponent": -9},
        {"seed": 4, "cell_exponent": -15},
    ],
)
def test_lstm(form):
    model = fused_lstm(**form)
    inputs = probes_for(read_model(model).graph, 5)
    ours = Simulator(model).run(inputs)
    assert same_values(ours, on_tflm(model, inputs)) and np.ptp(ours[0].astype(int)) > 50

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from npu_core.compress.float_model.network import FloatModel
from npu_core.compress.float_model.windows import FloatWindow
from npu_core.graph import ABSENT, Quantisation, read_model
from npu_core.graph.options import make_options
from npu_core.graph.reference import ReferenceRunner
from npu_core.graph.window import Window
from tests.support.architectures import attention, prelu
from tests.support.builder import GraphBuilder
from tests.support.expectation import expectation
from tests.support.models import with_cpu_operator


def computed_weights(b, x):
    x.quantisation = Quantisation.of(x.q.scale)
    rows, weights = b.reshape(x, (42, 8)), b.reshape(b.slice(x, (0, 0, 0, 0), (1, 1, 6, 8)), (6, 8))
    options, scale = make_options("FullyConnected"), Quantisation.of(8 * x.q.scale)
    return b.operator("FULLY_CONNECTED", [rows, weights, ABSENT], (42, 6), options, scale)


MIDDLES = {
    "convolution": lambda b, x: b.conv(x, 20, (3, 2), (2, 1), activation="RELU6"),
    "dilated": lambda b, x: b.conv(x, 5, 3, 1, 2, "VALID"),
    "depthwise": lambda b, x: b.depthwise(x, 3, 2, activation="RELU"),
    "transposed": lambda b, x: b.transpose_conv(x, 6, 3),
    "transposed, valid": lambda b, x: b.transpose_conv(x, 6, 3, padding="VALID"),
    "dense": lambda b, x: b.dense(b.reshape(x, (1, x.size)), 7),
    "residual": lambda b, x: b.binary("ADD", x, b.conv(x, 8), "RELU"),
    "gate": lambda b, x: b.binary("MUL", x, b.unary("LOGISTIC", b.mean(x))),
    "constant": lambda b, x: b.binary("SUB", b.constant((8,)), x),
    "prelu": prelu,
    "max pool": lambda b, x: b.pool("MAX_POOL_2D", x, 3, 2, "SAME"),
    "average pool": lambda b, x: b.pool("AVERAGE_POOL_2D", x, 3, 2, "SAME"),
    "global pool": lambda b, x: b.pool("AVERAGE_POOL_2D", x, (7, 6)),
    "moves": lambda b, x: b.transpose(
        b.pad(b.slice(x, (0, 1, 0, 2), (1, 4, 6, 5)), [(0, 0), (1, 2)] * 2), (0, 2, 1, 3)
    ),
    "concatenation": lambda b, x: b.concatenate([x, x]),
    "nearest": lambda b, x: b.resize(x),
    "bilinear": lambda b, x: b.resize(x, method="BILINEAR", half_pixel=True),
    "expectation": expectation,
    "attention": attention,
    "computed weights": computed_weights,
    "inner softmax": lambda b, x: b.conv(b.unary("SOFTMAX", x), 4),
    **{kind: lambda b, x, kind=kind: b.unary(kind, x) for kind in ("TANH", "HARD_SWISH", "LEAKY_RELU", "GELU")},
}


def around(middle, dtype=np.int8):
    builder = GraphBuilder(dtype)
    return builder.build(MIDDLES[middle](builder, builder.conv(builder.input((1, 7, 6, 3)), 8)))


def inputs_of(network, count=3):
    tensor = network.graph.inputs[0]
    return tensor.quantise(np.random.default_rng(0).normal(size=(count, *tensor.shape)))


@pytest.mark.parametrize(
    ("middle", "dtype"),
    [(name, np.int8) for name in MIDDLES] + [(n, t) for n in ("depthwise", "dense") for t in (np.uint8, np.int16)],
)
def test_follows_the_reference_kernels_but_for_rounding(middle, dtype):
    model = around(middle, dtype)
    network = FloatModel(read_model(model))
    x, output = inputs_of(network), network.graph.outputs[0]
    assert (network.sources, network.outputs) == (network.graph.inputs, [output])
    expected = output.dequantise(ReferenceRunner(model).run([x])[0])
    assert np.abs(network.forward([network.sources[0].dequantise(x)])[0] - expected).max() < 3 * output.q.scale


@pytest.mark.parametrize("middle", MIDDLES)
def test_gradients_match_finite_differences(middle):
    network, tape = FloatModel(read_model(around(middle))), []
    x, random = [network.sources[0].dequantise(inputs_of(network))], np.random.default_rng(1)
    slope = random.normal(size=network.forward(x, tape)[0].shape).astype(np.float32)
    for layer, gradients in zip(network.layers, network.backward(tape, [slope], lambda _: 2), strict=True):
        gradient, start, totals = gradients.sum(axis=0), layer.matrix, []
        change = 2e-4 * (gradient / gradient.std() + random.normal(size=start.shape))
        for sign in (1, -1, 0):
            layer.update(start + sign * change)
            totals.append(np.vdot(network.forward(x)[0].astype(float), slope))
        assert (totals[0] - totals[1]) / 2 == pytest.approx(np.vdot(gradient, change), rel=0.03)


pairs = lambda low, high: st.tuples(st.integers(low, high), st.integers(low, high))  # noqa: E731


@settings(max_examples=60, deadline=None, derandomize=True)
@given(pairs(7, 10), pairs(1, 4), pairs(1, 3), pairs(1, 2), pairs(1, 70), st.booleans(), st.booleans())
def test_the_three_products_of_a_window_agree(source, kernel, stride, dilation, depths, same, depthwise):
    window, random = FloatWindow(Window(source, kernel, stride, dilation, same)), np.random.default_rng(0)
    depths = depths[:1] if depthwise else depths
    x, weights = (random.normal(size=s).astype("f") for s in ((2, *source, depths[0]), (np.prod(kernel), *depths)))
    y = window.convolve(window.pad(x), weights)
    taps = zip(window.views(window.pad(x)), weights, strict=True)
    assert np.allclose(y, sum(view * tap if depthwise else view @ tap for view, tap in taps), atol=1e-3)
    assert np.vdot(window.spread(y, weights), x) == pytest.approx(np.vdot(y, y), rel=1e-3)
    assert np.vdot(window.kernel_gradient(window.pad(x), y, depthwise), weights) == pytest.approx(
        np.vdot(y, y), rel=1e-3
    )


@pytest.mark.parametrize(("depth", "channels"), [(3, 5), (40, 8), (70, 43)])
def test_the_bias_counts_once_and_only_whole_sums_are_clamped(depth, channels):
    window, random = FloatWindow(Window((21, 20), (3, 3))), np.random.default_rng(0)
    shapes = (1, 21, 20, depth), (9, depth, channels), channels
    x, weights, bias = (random.normal(size=shape).astype("f") for shape in shapes)
    padded = window.pad(x)
    expected = np.clip(window.convolve(padded, weights) + bias, -2, 3)
    assert np.allclose(window.convolve(padded, weights, bias, (-2.0, 3.0)), expected, atol=1e-3)


def test_an_unknown_operator_cuts_the_graph():
    network = FloatModel(read_model(with_cpu_operator()))
    assert "left_in_float" in [tensor.name for tensor in network.sources]
    assert "real" in [tensor.name for tensor in network.outputs]
    assert len(network.layers) == 2


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16])
@pytest.mark.parametrize("middle", ["depthwise", "dense", "transposed"])
def test_moved_weights_survive_export(middle, dtype, noise):
    model = around(middle, dtype)
    network = FloatModel(read_model(model))
    assert noise(model, network.export()) == 0
    for layer in network.layers:
        layer.update(layer.matrix)
    assert noise(model, network.export()) < 2e-3
